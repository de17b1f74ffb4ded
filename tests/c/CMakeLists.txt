rowjit_test_program(c_api_tests c_api_test.cpp)
target_link_libraries(c_api_tests PRIVATE mock_driver)
target_link_options(c_api_tests PRIVATE LINKER:--disable-new-dtags)
rowjit_test(host.c_api c_api_tests)
