cmake_minimum_required(VERSION 3.18)
project(walk CXX)
set(CMAKE_CXX_STANDARD 17)

# Name the folders that hold these libraries in CMAKE_PREFIX_PATH. MuJoCo's Python package will do.
find_package(yaml-cpp REQUIRED)
find_path(ORT_HEADERS onnxruntime_cxx_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ORT onnxruntime REQUIRED)
get_filename_component(ORT_FOLDER ${ORT} DIRECTORY)
find_path(MUJOCO_HEADERS mujoco/mujoco.h REQUIRED)
file(GLOB MUJOCO_FILES "${MUJOCO_HEADERS}/../libmujoco.so*" "${MUJOCO_HEADERS}/../lib/libmujoco.*")
list(GET MUJOCO_FILES 0 MUJOCO)

add_executable(walk walk.cpp)
target_include_directories(walk PRIVATE ${ORT_HEADERS} ${MUJOCO_HEADERS})
# conda's onnxruntime brings a newer libstdc++ than the system's.
target_link_directories(walk PRIVATE ${ORT_FOLDER})
target_link_libraries(walk PRIVATE ${ORT} ${MUJOCO} yaml-cpp::yaml-cpp)
