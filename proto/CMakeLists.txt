file(GLOB schemas CONFIGURE_DEPENDS *.proto)
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  list(APPEND generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.h)
endforeach()
add_custom_command(OUTPUT ${generated} DEPENDS ${schemas}
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR} ${schemas})

add_library(mini_proto OBJECT ${generated})
target_include_directories(mini_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_compile_features(mini_proto PUBLIC cxx_std_20)
target_link_libraries(mini_proto PUBLIC protobuf::libprotobuf)
