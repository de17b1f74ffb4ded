# A project that has no C++ compiler enabled.
cmake_minimum_required(VERSION 3.25)
project(c_only LANGUAGES C)

find_package(rowjit REQUIRED)
add_executable(from_c from_c.c)
target_link_libraries(from_c PRIVATE rowjit::rowjit)
