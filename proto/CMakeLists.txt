# ONNX's schema gets a package of our own, which leaves the wire format as it is, so that a program
# can link both minitrain and ONNX's libraries.
file(READ ${ONNX_SCHEMA} onnx_text)
string(REPLACE "package onnx;" "package mini.onnx;" onnx_text "${onnx_text}")
set(onnx ${CMAKE_CURRENT_BINARY_DIR}/onnx)
file(CONFIGURE OUTPUT ${onnx}.proto CONTENT "@onnx_text@" @ONLY)
add_custom_command(OUTPUT ${onnx}.pb.cc ${onnx}.pb.h DEPENDS ${onnx}.proto
  COMMAND protobuf::protoc -I${PROJECT_BINARY_DIR} --cpp_out=${PROJECT_BINARY_DIR} ${onnx}.proto)
set_source_files_properties(${onnx}.pb.cc PROPERTIES COMPILE_OPTIONS -O1)  # large, and cold

file(GLOB schemas CONFIGURE_DEPENDS *.proto)
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  list(APPEND generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.h)
endforeach()
add_custom_command(OUTPUT ${generated} DEPENDS ${schemas}
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR} ${schemas})

add_library(mini_proto OBJECT ${generated} ${onnx}.pb.cc)
target_include_directories(mini_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_compile_features(mini_proto PUBLIC cxx_std_20)
target_link_libraries(mini_proto PUBLIC protobuf::libprotobuf)
