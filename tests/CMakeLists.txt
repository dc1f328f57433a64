add_subdirectory(kernels)
if(ELMAN_BUILD_APP)
  add_subdirectory(cpp_app)
endif()
