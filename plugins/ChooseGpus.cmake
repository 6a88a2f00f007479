# Sets `gpu_codes`, such as "sm_87", to the GPUs that get machine code. Each takes time to compile.
set(wanted "87|90|110")  # Orin, Hopper, Thor
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")  # a Jetson is slow to compile, and takes no card
  string(APPEND wanted "|75|80|86|89|120")  # T4 and RTX 20, A100, RTX 30, L4 and RTX 40, RTX 50
endif()
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
string(REGEX MATCHALL "sm_(${wanted})" gpu_codes "${known}")

if(UNHAZE_GPUS STREQUAL "native")
  # nvcc prints the steps that it would take. Where it finds no GPU, it warns and names a default one.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --gpu-architecture=native --dryrun --compile absent.cu
    OUTPUT_QUIET ERROR_VARIABLE steps)
  string(REGEX MATCHALL "sm_(75|[89][0-9]|[1-9][0-9][0-9])" present "${steps}")  # Turing and later
  if(present AND NOT steps MATCHES "Cannot find valid GPU")
    list(REMOVE_DUPLICATES present)
    set(gpu_codes ${present})
  endif()
elseif(NOT UNHAZE_GPUS STREQUAL "all")
  message(FATAL_ERROR "UNHAZE_GPUS=${UNHAZE_GPUS}: use native or all")
endif()

list(JOIN gpu_codes "," gpu_codes)
message(STATUS "Compiling the CUDA kernels for ${gpu_codes}")
