cmake_minimum_required(VERSION 3.16)
project(app C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(PkgConfig REQUIRED)
pkg_check_modules(farattn REQUIRED IMPORTED_TARGET farattn)
pkg_check_modules(farattn_model REQUIRED IMPORTED_TARGET farattn-model)

add_executable(first_call first_call.c)
target_link_libraries(first_call PRIVATE PkgConfig::farattn m)

add_executable(app app.cpp)
target_link_libraries(app PRIVATE PkgConfig::farattn_model)
