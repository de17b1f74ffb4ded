# A project of your own, built against an installed rowjit.
cmake_minimum_required(VERSION 3.25)
project(rowjit_examples LANGUAGES C CXX)

find_package(rowjit REQUIRED)

add_executable(inspect inspect.cpp)
target_link_libraries(inspect PRIVATE rowjit::rowjit)

add_executable(formula formula.cpp)
target_link_libraries(formula PRIVATE rowjit::rowjit)

add_executable(from_c from_c.c)
target_link_libraries(from_c PRIVATE rowjit::rowjit)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(softmax softmax.cpp)
  target_link_libraries(softmax PRIVATE rowjit::rowjit CUDA::cudart_static)

  add_executable(decode_step decode_step.cpp)
  target_link_libraries(decode_step PRIVATE rowjit::rowjit CUDA::cudart_static)
endif()
