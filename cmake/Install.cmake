# The install tree and its CMake package. The tree can be moved: it finds its own parts by relative paths, and libtorch
# in its own lib/ or else where it was at build time.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/Elman")
set(libraries elman_ops elman_accelerate)
set(programs "")
set(header_dirs ops/include/)
if(ELMAN_BUILD_APP)
  list(APPEND libraries elman_runtime)
  list(APPEND programs elman)
  list(APPEND header_dirs cpp_app/include/)
  set_target_properties(elman_runtime PROPERTIES EXPORT_NAME runtime)
endif()
if(ELMAN_BUILD_EXTRAS)
  list(APPEND libraries elman_extras)
  list(APPEND header_dirs extras/include/)
endif()

# A packager's CMAKE_INSTALL_RPATH takes the place of the build machine's folders.
set(outside_rpath ${CMAKE_INSTALL_RPATH})
if(NOT outside_rpath)
  set(outside_rpath "${ELMAN_TORCH_ROOT}/lib" ${CUDAToolkit_LIBRARY_DIR})
endif()
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(TARGET ${libraries} PROPERTY INSTALL_RPATH "$ORIGIN" ${outside_rpath})
set_property(TARGET ${programs} PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}" ${outside_rpath})

install(TARGETS ${programs} ${libraries} EXPORT ElmanTargets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY ${header_dirs} TYPE INCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/elman_build.json" TYPE LIB)
install(EXPORT ElmanTargets NAMESPACE Elman:: DESTINATION "${package_dir}")

configure_file(cmake/ElmanConfig.cmake.in package/ElmanConfig.cmake @ONLY)
write_basic_package_version_file(package/ElmanConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/LibTorch.cmake "${PROJECT_BINARY_DIR}/package/ElmanConfig.cmake"
              "${PROJECT_BINARY_DIR}/package/ElmanConfigVersion.cmake" DESTINATION "${package_dir}")
