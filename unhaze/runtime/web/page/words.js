// How figures and states are written.

const FOG_NAMES = {
  clear: "Clear",
  haze: "Haze",
  fog: "Fog",
  dense: "Dense fog",
  dirty: "Lens dirty",
  dark: "Dark",
  covered: "Lens covered",
};

export const fogName = (state) => FOG_NAMES[state] ?? "No reading";
export const percent = (share) => `${Math.round(100 * share)}%`;
export const isAlarm = (state) => state === "fog" || state === "dense";
export const rate = (fps) => `${fps && fps < 1 ? Number(fps.toPrecision(2)) : fps.toFixed(1)} fps`;
export const distance = (metres) => (metres < 1000 ? `${metres} m` : `${Number((metres / 1000).toFixed(1))} km`);

export function visibility({ min, max }) {
  if (max === null) return `over ${distance(min)}`;
  return min ? `${distance(min)} to ${distance(max)}` : `under ${distance(max)}`;
}

export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (!minutes) return `${Math.floor(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
