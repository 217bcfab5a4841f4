# A user's project, which the tests copy out of the tree along with the first example.
cmake_minimum_required(VERSION 3.13)
project(hello C)

find_package(peal ${WANTED} REQUIRED)

add_executable(shared hello.c)
target_link_libraries(shared peal::peal)
add_executable(static hello.c)
target_link_libraries(static peal::static)
