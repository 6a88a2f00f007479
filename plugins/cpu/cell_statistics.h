// The channels that `unhaze_cpu_cell_statistics` gives.
#pragma once

#include "frames.h"

namespace unhaze {

enum { kMean, kLeast, kGreatest, kStatistics };
enum { kLuma = 3, kRedness, kBlueness, kDetail, kSignals };  // after R, G and B

constexpr int channel(int statistic, int signal) { return statistic * kSignals + signal; }
static_assert(channel(kStatistics, 0) == UNHAZE_CELL_CHANNELS);

}  // namespace unhaze
