add_executable(elman_extras_tests extras_test.cpp)
target_link_libraries(elman_extras_tests PRIVATE Elman::extras GTest::gtest_main)
gtest_discover_tests(elman_extras_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

# For `python -m benchmarks.extras`.
add_executable(elman_units_benchmark "${PROJECT_SOURCE_DIR}/benchmarks/units.cpp")
target_link_libraries(elman_units_benchmark PRIVATE Elman::extras)
