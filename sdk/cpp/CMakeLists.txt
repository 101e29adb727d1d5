# The target `ardea::ardea`. It has Cargo build the engine, unless ARDEA_LIBRARY names that.
cmake_minimum_required(VERSION 4.4)
project(ardea LANGUAGES C CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
    message(FATAL_ERROR "Ardea needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}")
endif()

set(ARDEA_LIBRARY "" CACHE FILEPATH "A libardea_c.a that has been built already")
add_library(ardea INTERFACE)
add_library(ardea::ardea ALIAS ardea)

set(library "${ARDEA_LIBRARY}")
if(NOT library)
    set(library "${CMAKE_CURRENT_BINARY_DIR}/target/release/libardea_c.a")
    add_custom_target(ardea_engine
        COMMAND cargo build --locked --release -p ardea-c --target-dir "${CMAKE_CURRENT_BINARY_DIR}/target"
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        BYPRODUCTS "${library}"
        USES_TERMINAL)
    add_dependencies(ardea ardea_engine)
endif()

find_package(Threads REQUIRED)
target_include_directories(ardea INTERFACE include)
target_compile_features(ardea INTERFACE cxx_std_23)
target_link_libraries(ardea INTERFACE "${library}" Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(ardea INTERFACE LINKER:--gc-sections)

# A cluster's hosts may have an older libstdc++, or none.
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" ARDEA_STATIC_RUNTIME)
if(ARDEA_STATIC_RUNTIME)
    target_link_options(ardea INTERFACE -static-libstdc++ -static-libgcc)
endif()
