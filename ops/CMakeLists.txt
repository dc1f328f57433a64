# What the op libraries have in common. They hold no Python, and export only what their include/ declares.
# Most of a source's compile time goes into libtorch's headers, so several are compiled as one: a unity build.
function(elman_op_library name)
  set(target elman_${name})
  add_library(Elman::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                                             UNITY_BUILD ON)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -O2)
  target_link_libraries(${target} PUBLIC Elman::torch)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  # A program that only loads a scripted model calls nothing in the library, and --as-needed would drop it with its ops.
  target_link_options(${target} INTERFACE
                      "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:$<TARGET_NAME:${target}>>,--pop-state")
endfunction()

# libelman_ops.so: the recurrent cells.
add_library(
  elman_ops SHARED
  api.cpp
  arguments.cpp
  autograd.cpp
  bridge.cpp
  cells.cpp
  dense.cpp
  dense_family.cpp
  dense_layer.cpp
  dense_layer_autograd.cpp
  gemm.cpp
  matrix_state.cpp
  packing.cpp
  padding.cpp
  projection.cpp
  recurrence.cpp
  s5.cpp
  scan.cpp
  schemas.cpp
  stack.cpp
  table.cpp)
elman_op_library(ops)
target_compile_definitions(elman_ops PRIVATE AT_PER_OPERATOR_HEADERS C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
target_link_libraries(elman_ops PRIVATE elman_kernels ${CMAKE_DL_LIBS})
target_compile_definitions(elman_ops PRIVATE "ELMAN_VERSION=\"${PROJECT_VERSION}\"")

# at::parallel_for is inline, and runs on one thread unless its caller is compiled for OpenMP.
target_compile_options(elman_ops PRIVATE -fopenmp)
target_link_options(elman_ops PRIVATE -fopenmp)

# The runtime's native step.
target_sources(elman_ops PRIVATE native/builder.cpp native/cell_rules.cpp native/layer_rules.cpp native/pointwise_rules.cpp
                                 native/program.cpp native/recorder.cpp native/shadows.cpp)
target_sources(elman_ops PRIVATE native/gpu_step.cpp native/stages.cpp)

# accelerate(), and libelman_accelerate.so, which calls it when LD_PRELOAD loads it.
target_sources(elman_ops PRIVATE accelerate/aten_kernels.cpp accelerate/requests.cpp accelerate/route.cpp
                                 accelerate/speed.cpp)
target_include_directories(elman_ops PRIVATE .)
add_library(elman_accelerate SHARED accelerate/preload.cpp)
elman_op_library(accelerate)
target_link_libraries(elman_accelerate PRIVATE elman_ops)

# Lets the Python loader compare versions before it loads anything.
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/elman_build.json" CONTENT
     "{\"version\": \"${PROJECT_VERSION}\", \"torch_version\": \"${ELMAN_TORCH_VERSION}\", \"cuda\": $<IF:$<BOOL:${ELMAN_WITH_CUDA}>,true,false>}\n")
