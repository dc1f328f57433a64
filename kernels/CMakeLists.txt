# The kernels. They see no torch header, which keeps nvcc quick.

# *_cpu_gpu.cpp is built once for each CPU instruction set, and by nvcc.
set(shared_sources
    matrix_state/backward_cpu_gpu.cpp
    matrix_state/forward_cpu_gpu.cpp
    matrix_state/rows_cpu_gpu.cpp
    matrix_state/schedule_cpu_gpu.cpp
    matrix_state/step_cpu_gpu.cpp
    projection/gemv_cpu_gpu.cpp
    scan/discretize_cpu_gpu.cpp)
# *_cpu.cpp is built once for each CPU instruction set, *.cu by nvcc, and any other .cpp once, for the host.
set(cpu_sources dense/panels_cpu.cpp matrix_state/serial_cpu.cpp native/pointwise_cpu.cpp native/product_cpu.cpp
                projection/gemm_cpu.cpp)
# Square roots compile to SIMD only if they need not set errno.
set_source_files_properties(native/pointwise_cpu.cpp PROPERTIES COMPILE_OPTIONS -fno-math-errno)
set(cuda_sources common/cuda/copy_rows.cu common/cuda/limits.cu common/cuda/upload.cu dense/prologue.cu
                 matrix_state/direct.cu matrix_state/serial.cu)

# Each cell of the table is compiled on its own, so that it rebuilds only itself. This adds one source for the cell in
# `family`, `name` and `formulas`. It holds a kernel for each further pair of a header and a job.
function(add_cell_source sources suffix)
  file(READ cells/instantiate.in pattern)
  cmake_path(GET ARGV2 STEM kernel)
  set(pairs ${ARGN})
  while(pairs)
    list(POP_FRONT pairs header job)
    string(CONFIGURE "${pattern}" one @ONLY)
    string(APPEND text "${one}")
  endwhile()
  set(made "${CMAKE_CURRENT_BINARY_DIR}/cells/${name}_${kernel}.${suffix}")
  file(CONFIGURE OUTPUT "${made}" CONTENT "@text@" @ONLY)
  set(${sources} ${${sources}} "${made}" PARENT_SCOPE)
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cells/table.def cells/instantiate.in)
file(READ cells/table.def table)
string(REGEX MATCHALL "\nELMAN_(SCAN|DENSE)_CELL\\([a-z0-9_]+, [A-Za-z0-9]+" rows "${table}")
foreach(row IN LISTS rows)
  string(REGEX MATCH "\\((.+), (.+)" _ "${row}")
  set(name "${CMAKE_MATCH_1}")
  set(formulas "${CMAKE_MATCH_2}")
  if(row MATCHES ELMAN_SCAN)
    set(family Scan)
    add_cell_source(cpu_sources cpp scan/cpu.h Scan scan/step.h ScanStep)
    add_cell_source(cuda_sources cu scan/launch.cuh Scan scan/step.h ScanStep)
  else()
    set(family Dense)
    string(APPEND dense_includes "#include \"cells/${name}.h\"\n")
    add_cell_source(cpu_sources cpp dense/cpu.h DenseCpu dense/round.h DenseRound dense/step.h DenseStep)
    add_cell_source(cuda_sources cu dense/round.h DenseRound dense/step.h DenseStep)
    add_cell_source(cuda_sources cu dense/block.cuh DenseThrough<Exchange::kBlock>)
    add_cell_source(cuda_sources cu dense/cluster.cuh DenseThrough<Exchange::kCluster>)
    add_cell_source(cuda_sources cu dense/grid.cuh DenseThrough<Exchange::kL2>)
  endif()
  add_cell_source(cuda_sources cu native/model_step.cuh ModelStep)
endforeach()
file(CONFIGURE OUTPUT dense_cells.h CONTENT "${dense_includes}")

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
include_directories(. "${CMAKE_CURRENT_BINARY_DIR}")
# Fused multiply-adds are off by default in standard C++ mode. The wide packs never cross a file's boundary.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O2;-ffp-contract=fast;-Wno-psabi>")

# The portable build comes first, so the linker takes its copy of any library function that all builds emit.
add_library(elman_kernels STATIC common/cpu/target.cpp dense/layout.cpp dense/tiling.cpp scan/plan.cpp
                                 ${shared_sources} ${cpu_sources})
target_include_directories(elman_kernels INTERFACE .)

function(add_instruction_set name level bits)
  add_library(elman_kernels_${name} OBJECT ${shared_sources} ${cpu_sources})
  string(TOUPPER ${name} upper)
  target_compile_definitions(elman_kernels_${name} PRIVATE ELMAN_FOR_${upper})
  target_compile_options(elman_kernels_${name} PRIVATE -march=${level})
  # GCC would copy a pack in 16-byte parts, and the next load of it would wait for every earlier store to land.
  target_compile_options(elman_kernels_${name} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-mmove-max=${bits};-mstore-max=${bits}>")
  target_sources(elman_kernels PRIVATE $<TARGET_OBJECTS:elman_kernels_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 x86-64-v3 256)
  add_instruction_set(avx512 x86-64-v4 512)
endif()

if(ELMAN_WITH_CUDA)
  foreach(source IN LISTS shared_sources)
    set(for_nvcc "${CMAKE_CURRENT_BINARY_DIR}/${source}.cu")
    file(CONFIGURE OUTPUT "${for_nvcc}" CONTENT "#include \"${source}\"\n")
    list(APPEND cuda_sources "${for_nvcc}")
  endforeach()
  target_sources(elman_kernels PRIVATE ${cuda_sources})
  target_compile_definitions(elman_kernels PUBLIC ELMAN_WITH_CUDA)
  target_link_libraries(elman_kernels PUBLIC CUDA::cudart_static)
endif()
