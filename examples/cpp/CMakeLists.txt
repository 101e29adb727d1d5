cmake_minimum_required(VERSION 4.4)
set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
project(wordcount LANGUAGES CXX)

add_subdirectory(../../sdk/cpp ardea)

add_executable(wordcount wordcount.cpp)
target_link_libraries(wordcount PRIVATE ardea::ardea)
