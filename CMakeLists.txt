# Builds the CPU kernels (docs/internals/cpu-kernels.md), and whatever else this machine can: the CUDA
# kernels if it has nvcc, and the plugins if it also has TensorRT's headers (docs/internals/kernels.md).
cmake_minimum_required(VERSION 3.22)
project(unhaze LANGUAGES NONE)

option(UNHAZE_CPU "Compile the CPU's vector kernels, as every pip install does" OFF)
option(UNHAZE_HOST "Compile the CUDA kernels for the CPU, under the shim that the tests use" OFF)
set(UNHAZE_CUDA AUTO CACHE STRING "Compile the kernels with nvcc: AUTO, ON or OFF")
set(UNHAZE_GPUS native CACHE STRING "Machine code for this machine's GPUs if it has any (native), or for all")
set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}" CACHE PATH "A folder that has TensorRT's include/")

set(UNHAZE_INSTALL_DIR unhaze/kernels)
# The Python binding reads its signatures from the headers beside the library.
file(GLOB headers CONFIGURE_DEPENDS plugins/include/*.h)
foreach(header ${headers})
  cmake_path(GET header FILENAME name)
  configure_file(${header} include/${name} COPYONLY)
endforeach()
install(FILES ${headers} DESTINATION ${UNHAZE_INSTALL_DIR}/include)

if(UNHAZE_CPU)
  add_subdirectory(plugins/cpu)
endif()

if(NOT UNHAZE_HOST)
  if(UNHAZE_CUDA)
    include(plugins/FindCompilers.cmake)
  endif()
  if(NOT (UNHAZE_CUDA AND CMAKE_CUDA_COMPILER))
    if(UNHAZE_CUDA STREQUAL "ON")
      message(FATAL_ERROR "No working nvcc 12 or newer and C++ compiler; install them, or name nvcc in CUDACXX")
    endif()
    message(STATUS "Building without the CUDA kernels")
    return()
  endif()
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT UNHAZE_HOST)
  set(CMAKE_BUILD_TYPE Release)
endif()
foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD 17)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
enable_language(CXX)

file(GLOB sources CONFIGURE_DEPENDS plugins/kernels/*.cu)
if(UNHAZE_HOST)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
  add_library(unhaze_kernel_objects OBJECT ${sources} plugins/host/fibres.cpp)
  target_include_directories(unhaze_kernel_objects PUBLIC plugins/host/include)
  # A GPU faults on a misaligned access, so the host must too. Fortified longjmp refuses to change stacks.
  target_compile_options(unhaze_kernel_objects PRIVATE
    -O1 -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing -U_FORTIFY_SOURCE
    -fsanitize=alignment -fsanitize-undefined-trap-on-error)
else()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    include(plugins/ChooseGpus.cmake)
    # All machine code is made from one PTX, which stays in for any other GPU.
    set(targets --gpu-architecture=compute_75 --gpu-code=${gpu_codes},compute_75)
    set(CMAKE_CUDA_ARCHITECTURES OFF)
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  add_library(unhaze_kernel_objects OBJECT ${sources})
  target_compile_options(unhaze_kernel_objects PRIVATE ${targets} -lineinfo -Xfatbin=-compress-all)
endif()
target_include_directories(unhaze_kernel_objects PUBLIC plugins/include)

add_library(unhaze_kernels SHARED)
target_link_libraries(unhaze_kernels PRIVATE unhaze_kernel_objects)
# Our static CUDA runtime must not meet the one that PyTorch or TensorRT has loaded.
target_link_options(unhaze_kernels PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(UNHAZE_HOST)
  # Kernels that are wrong on purpose, to test the shim.
  set_source_files_properties(tests/kernels/faults.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
  add_library(unhaze_faults SHARED EXCLUDE_FROM_ALL tests/kernels/faults.cu)
  target_include_directories(unhaze_faults PRIVATE plugins/kernels)
  target_link_libraries(unhaze_faults PRIVATE unhaze_kernel_objects)
endif()

install(TARGETS unhaze_kernels LIBRARY DESTINATION ${UNHAZE_INSTALL_DIR}/lib)

add_subdirectory(plugins/tensorrt)
