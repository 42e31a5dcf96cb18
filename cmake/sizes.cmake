# Defines framejit_sizes, which depends on nothing.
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
