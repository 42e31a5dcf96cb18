# Adds `options={"freeze": True}` to _C.
target_sources(_C PRIVATE ir/freezing/constants.cpp ir/freezing/weights.cpp
                          runtime/frozen_values.cpp)
