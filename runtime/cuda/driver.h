#pragma once

#include <cstddef>
#include <memory>

// The part of NVIDIA's driver API that launches need. It is declared here and opened at run time,
// so that one binary builds and runs with or without CUDA.
namespace framejit::runtime::cuda {

using Result = int;  // zero is success
using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Stream = struct OpaqueStream*;
using Graph = struct OpaqueGraph*;
using GraphNode = struct OpaqueGraphNode*;
using GraphExec = struct OpaqueGraphExec*;

enum DeviceAttribute : int { kProcessorCount = 16, kMajorVersion = 75, kMinorVersion = 76 };
enum JitOption : int { kErrorLog = 5, kErrorLogBytes = 6 };
enum CaptureMode : int { kRelaxedCapture = 2 };
enum CaptureStatus : int { kNotCapturing = 0 };

// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNode {
  Function function = nullptr;
  unsigned grid[3] = {1, 1, 1};
  unsigned block[3] = {1, 1, 1};
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
  void* kernel = nullptr;
  Context context = nullptr;
};

template <typename... Arguments>
struct Entry {
  const char* name;
  Result (*call)(Arguments...) = nullptr;
};

struct Driver {
  // Null if the library is missing, too old, or finds no GPU.
  static std::unique_ptr<Driver> open(const char* library);

  // Throws if the call fails, naming it and its error.
  template <typename... Formal, typename... Actual>
  void must(const Entry<Formal...>& entry, Actual... arguments) const {
    if (const Result result = entry.call(arguments...); result != 0) fail(entry.name, result);
  }
  [[noreturn]] void fail(const char* call, Result result, const char* detail = "") const;

  Entry<unsigned> initialize{"cuInit"};
  Entry<int*> get_version{"cuDriverGetVersion"};
  Entry<Result, const char**> get_error_name{"cuGetErrorName"};
  Entry<Result, const char**> get_error_text{"cuGetErrorString"};
  Entry<int*, int> get_device{"cuDeviceGet"};
  Entry<int*, DeviceAttribute, int> get_attribute{"cuDeviceGetAttribute"};
  Entry<Context*, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  Entry<Context*> get_context{"cuCtxGetCurrent"};
  Entry<Context> set_context{"cuCtxSetCurrent"};
  Entry<Context> push_context{"cuCtxPushCurrent_v2"};
  Entry<Context*> pop_context{"cuCtxPopCurrent_v2"};
  Entry<Module*, const void*, unsigned, JitOption*, void**> load_module{"cuModuleLoadDataEx"};
  Entry<Function*, Module, const char*> get_function{"cuModuleGetFunction"};
  Entry<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
        void**, void**>
      launch_kernel{"cuLaunchKernel"};
  Entry<Stream, CaptureStatus*> get_capture_status{"cuStreamIsCapturing"};
  Entry<CaptureMode*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  Entry<Graph*, unsigned> create_graph{"cuGraphCreate"};
  Entry<GraphNode*, Graph, const GraphNode*, size_t, const KernelNode*> add_node{
      "cuGraphAddKernelNode_v2"};
  Entry<GraphExec*, Graph, unsigned long long> instantiate{"cuGraphInstantiateWithFlags"};
  Entry<GraphExec, GraphNode, const KernelNode*> update_node{"cuGraphExecKernelNodeSetParams_v2"};
  Entry<GraphExec, Stream> launch_graph{"cuGraphLaunch"};
  Entry<GraphExec> destroy_exec{"cuGraphExecDestroy"};
  Entry<Graph> destroy_graph{"cuGraphDestroy"};
};

// While any thread captures a stream, the driver may refuse calls that could wait for the GPU, and
// spoil the capture. This lets through those that have nothing to do with any stream.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Driver& driver) : driver_(driver) { exchange(); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { exchange(); }

 private:
  void exchange() { driver_.exchange_capture_mode.call(&mode_); }

  const Driver& driver_;
  CaptureMode mode_ = kRelaxedCapture;
};

}  // namespace framejit::runtime::cuda
