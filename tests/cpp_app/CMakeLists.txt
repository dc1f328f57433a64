# These include no libtorch header: the runtime's interface needs none.
set(sources c_api_test.cpp data_test.cpp files_test.cpp npy_test.cpp sampler_test.cpp streams_test.cpp)
set(release_dir ELMAN_RELEASE_DIR="${PROJECT_SOURCE_DIR}/tests/data/release")
add_executable(elman_runtime_tests ${sources})
target_link_libraries(elman_runtime_tests PRIVATE elman_data Elman::runtime GTest::gtest_main)
target_compile_definitions(elman_runtime_tests PRIVATE ${release_dir})
gtest_discover_tests(elman_runtime_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

# The same tests for `make test-threads`, on a copy of the runtime that is compiled for ThreadSanitizer and the CPU.
add_executable(elman_runtime_tests_tsan EXCLUDE_FROM_ALL ${sources})
foreach(target elman_data elman_runtime)
  get_target_property(runtime_sources ${target} SOURCES)
  list(FILTER runtime_sources EXCLUDE REGEX cuda)
  list(TRANSFORM runtime_sources PREPEND "${PROJECT_SOURCE_DIR}/cpp_app/")
  target_sources(elman_runtime_tests_tsan PRIVATE ${runtime_sources})
endforeach()
set_target_properties(elman_runtime_tests_tsan PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(elman_runtime_tests_tsan PRIVATE $<TARGET_PROPERTY:elman_runtime,INCLUDE_DIRECTORIES>)
target_compile_definitions(elman_runtime_tests_tsan PRIVATE ${release_dir} AT_PER_OPERATOR_HEADERS
                                                            "ELMAN_VERSION=\"${PROJECT_VERSION}\"")
target_compile_options(elman_runtime_tests_tsan PRIVATE -fsanitize=thread -O1 -g1)
# libstdc++ must come first: libtorch.so exports a std::filesystem::remove_all of its own, which crashes.
target_link_options(elman_runtime_tests_tsan PRIVATE -fsanitize=thread
                                                     LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
target_link_libraries(elman_runtime_tests_tsan PRIVATE Elman::ops GTest::gtest_main nlohmann_json::nlohmann_json
                                                       elman_xxhash ${CMAKE_DL_LIBS})

# A service with threads and libtorch calls of its own, which test_host.py gives models to.
add_executable(elman_test_host host.cpp)
target_compile_definitions(elman_test_host PRIVATE AT_PER_OPERATOR_HEADERS)
target_link_libraries(elman_test_host PRIVATE Elman::runtime Elman::torch)

add_library(elman_test_old_gpus MODULE old_gpus.cpp)

# Compiled, so that it stays in step with the reader. Its first lines say how to run it.
add_library(elman_npy_fuzzer OBJECT npy_fuzzer.cpp)
target_link_libraries(elman_npy_fuzzer PRIVATE elman_data)
