#pragma once

#include <cstddef>
#include <cstdint>

// A library with the entry points of libcuda.so.1 that launches use. It runs kernels in the
// simulator, on the host's memory, and refuses what NVIDIA's driver is documented to refuse. These
// functions let tests steer and watch it.
//
// Its devices are, in order: two sm_90, an sm_80, an sm_75, an sm_70 and an sm_120.
#pragma GCC visibility push(default)
extern "C" {

inline constexpr int kAnyDevice = -1;

// Memory that kernels may use. It has a guard zone after it, and starts out as NaNs.
void* double_allocate(size_t bytes, int device);
void double_free(void* memory);
// Makes torch's CPU tensors such memory, or ordinary memory again.
void double_serve_cpu_tensors(bool is_on);

void* double_stream(int device, int number);
void* double_latest_stream();  // of a launch
// A thread's context, as the CUDA runtime sets it when the device changes, or as a user might.
void double_set_device(int device);
void double_set_other_context();

// Launches into the stream are kept rather than run, as by torch.cuda.graph.
void double_begin_capture(void* stream);
bool double_end_capture();  // false if a call has spoilt it
void double_replay_capture();

// A kernel's fault shows in later calls, until it is taken. Empty if there is none.
const char* double_take_fault();
// How often an entry point has succeeded, or "kernels" have run, or "vector kernels".
int64_t double_count(const char* name);
// Makes the next call of an entry point give this error.
void double_fail_next(const char* name, int error);
// Kernels run with this replacement made in their PTX. An empty pattern stops that.
void double_plant(const char* pattern, const char* replacement);
// The PTX of the modules that have run since this was last called, each followed by a form feed.
const char* double_take_ptx();
}
#pragma GCC visibility pop
