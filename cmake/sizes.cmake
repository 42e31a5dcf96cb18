# Defines framejit_sizes, which depends on nothing, and framejit_shapes.
add_library(
  framejit_sizes STATIC
  ir/sizes/assumptions.cpp
  ir/sizes/bounds.cpp
  ir/sizes/condition.cpp
  ir/sizes/division.cpp
  ir/sizes/size.cpp
  ir/sizes/size_program.cpp
  ir/sizes/size_text.cpp
  ir/sizes/terms.cpp)

add_library(
  framejit_shapes STATIC
  ir/shapes/factories.cpp
  ir/shapes/indexing.cpp
  ir/shapes/infer.cpp
  ir/shapes/layers.cpp
  ir/shapes/losses.cpp
  ir/shapes/movement.cpp
  ir/shapes/pointwise.cpp
  ir/shapes/products.cpp
  ir/shapes/reductions.cpp
  ir/shapes/reshapes.cpp
  ir/shapes/rules.cpp
  ir/shapes/shape_call.cpp
  ir/shapes/splits.cpp
  ir/shapes/strides.cpp
  ir/shapes/views.cpp
  ir/shapes/windows.cpp)
target_link_libraries(framejit_shapes PUBLIC framejit_ir)
