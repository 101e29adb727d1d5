cmake_minimum_required(VERSION 4.4)
project(tests LANGUAGES CXX)

add_compile_options(-Wall -Wextra -Wpedantic -Werror)
add_subdirectory(../../../examples/cpp examples)

add_executable(parts parts.cpp)
set_target_properties(parts PROPERTIES CXX_EXTENSIONS OFF)
target_link_libraries(parts PRIVATE ardea::ardea)
