# libelman_extras.so: units and the operator catalogue. It and libelman_ops.so do not depend on each other.

add_library(elman_extras SHARED catalogue/catalogue.cpp catalogue/signature.cpp units/quantity.cpp units/symbols.cpp
                                units/unit.cpp)
elman_op_library(extras)
target_include_directories(elman_extras PRIVATE . "${PROJECT_SOURCE_DIR}/ops" "${PROJECT_SOURCE_DIR}/kernels")

if(ELMAN_WITH_CUDA)
  add_library(elman_extras_kernels STATIC catalogue/gpu_kernels.cu "${PROJECT_SOURCE_DIR}/kernels/common/cuda/limits.cu")
  set_target_properties(elman_extras_kernels PROPERTIES CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(elman_extras_kernels PRIVATE . "${PROJECT_SOURCE_DIR}/kernels")
  target_compile_definitions(elman_extras_kernels PUBLIC ELMAN_WITH_CUDA C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
  target_link_libraries(elman_extras_kernels PUBLIC CUDA::cudart_static)
  target_link_libraries(elman_extras PRIVATE elman_extras_kernels)
endif()

if(ELMAN_BUILD_TESTS)
  add_subdirectory(tests)
endif()
