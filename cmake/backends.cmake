# Adds to the extension what hands graphs to custom backends.
target_sources(_C PRIVATE runtime/backend_step.cpp tracer/backend_capture.cpp
                          tracer/python_form.cpp)
