rowjit_test(host.install sh ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${CMAKE_COMMAND}
            ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})
