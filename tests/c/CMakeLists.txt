rowjit_test_program(c_api_tests c_api_test.cpp ../common/allocations.cpp)
target_link_libraries(c_api_tests PRIVATE mock_driver)
rowjit_test(host.c_api c_api_tests)
