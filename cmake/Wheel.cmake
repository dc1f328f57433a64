# What differs when pip builds the project. The install tree goes inside the Python package.

# Build against the PyTorch of the environment that pip installs into. pip hides that environment from an isolated
# build through PYTHONPATH, which -E ignores.
if(NOT ELMAN_TORCH_ROOT)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -E -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE user_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT user_torch)
    message(FATAL_ERROR "Elman builds against your own PyTorch, and ${Python_EXECUTABLE} has none. "
                        "Install PyTorch first, then Elman with --no-build-isolation.")
  endif()
  set(ELMAN_TORCH_ROOT "${user_torch}" CACHE PATH "The folder that holds libtorch's include/ and lib/")
endif()

# bin/ and lib/ are two levels below site-packages, which also holds PyTorch and its CUDA libraries.
set(CMAKE_INSTALL_RPATH torch/lib nvidia/cu13/lib nvidia/cuda_runtime/lib nvidia/cublas/lib) # the last two for CUDA 12
list(TRANSFORM CMAKE_INSTALL_RPATH PREPEND "$ORIGIN/../../")
# Where they lie elsewhere, as with Conda, the folders that were linked against come next.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

if(ELMAN_BUILD_APP)
  install(PROGRAMS python/elman/_launcher.py DESTINATION "${SKBUILD_SCRIPTS_DIR}" RENAME elman)
endif()
