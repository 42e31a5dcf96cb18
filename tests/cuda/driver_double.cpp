// Declares the driver's types anew, so that a slip in runtime/cuda/driver.h does not go unseen.
#include "tests/cuda/driver_double.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <ranges>
#include <regex>
#include <set>
#include <source_location>
#include <utility>

#include "tests/cuda/device_memory.h"

namespace {

using framejit::simulator::Fault;
using framejit::simulator::Grid;
using framejit::simulator::parse_ptx;
using framejit::simulator::Program;

enum Error : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kInvalidHandle = 400,
  kNotFound = 500,
  kIllegalAddress = 700,
  kOutOfResources = 701,
  kAssert = 710,
  kMisalignedAddress = 716,
  kLaunchFailed = 719,
  kCaptureUnsupported = 900,
};

const std::map<int, std::pair<const char*, const char*>> kErrorNames = {
    {kInvalidValue, {"CUDA_ERROR_INVALID_VALUE", "invalid argument"}},
    {kInvalidDevice, {"CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"}},
    {kInvalidContext, {"CUDA_ERROR_INVALID_CONTEXT", "invalid device context"}},
    {kInvalidPtx, {"CUDA_ERROR_INVALID_PTX", "a PTX JIT compilation failed"}},
    {kInvalidHandle, {"CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"}},
    {kOutOfResources, {"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "too many resources requested"}},
    {kAssert, {"CUDA_ERROR_ASSERT", "device-side assert triggered"}},
};

constexpr size_t kMostSharedBytes = 48 << 10;
constexpr size_t kMostParameterBytes = 32764;
constexpr int kRelaxedCapture = 2;

struct Context {
  int device;
  int capability;
};
struct Stream {
  Context* context;
};
struct Module {  // and its one function
  Context* context;
  std::string text;
  Program program;
};
struct NodeDescription {
  Module* function;
  unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
  void** parameters;
  void** extra;
  void* kernel;
  void* context;
};
struct Call {
  Module* module = nullptr;
  Grid grid;
  std::vector<uint64_t> parameters;
};
struct Node {
  Call call;
  std::vector<Node*> dependencies;
};
using Graph = std::deque<Node>;
using GraphExec = std::vector<std::pair<const Node*, Call>>;  // in the order in which they run

struct State {
  std::mutex mutex;
  std::array<Context, 6> contexts{{{0, 90}, {1, 90}, {2, 80}, {3, 75}, {4, 70}, {5, 120}}};
  Context other_context{0, 90};
  std::map<std::pair<int, int>, Stream> streams;
  std::deque<Module> modules;
  Stream* latest_stream = nullptr;
  Stream* capturing = nullptr;
  bool is_capture_spoilt = false;
  std::vector<Call> captured;
  Error sticky_error = kSuccess;
  std::string fault;
  std::map<std::string, int64_t> counts;
  std::map<std::string, int> planned_errors;
  std::string pattern;
  std::string replacement;
  std::set<const Module*> modules_run;
};
State& state = *new State;  // never destroyed, since graphs may be released during exit

thread_local std::vector<Context*> context_stack{nullptr};
thread_local int capture_mode = 0;
thread_local std::string answer;

// Runs the body of an entry point.
template <typename Body>
int enter(Body body, std::source_location caller = std::source_location::current()) {
  const std::string_view signature = caller.function_name();
  const size_t start = signature.find(" cu") + 1;
  const std::string name(signature.substr(start, signature.find('(') - start));
  const std::scoped_lock lock(state.mutex);
  if (const auto planned = state.planned_errors.extract(name)) return planned.mapped();
  const Error error = body();
  if (error == kSuccess) ++state.counts[name];
  return error;
}

Error refuse_during_capture() {
  if (state.capturing == nullptr || capture_mode == kRelaxedCapture) return kSuccess;
  state.is_capture_spoilt = true;
  return kCaptureUnsupported;
}

Error read_call(const NodeDescription& node, Call& call) {
  if (context_stack.back() == nullptr) return kInvalidContext;
  if (node.function == nullptr || node.function->context != context_stack.back())
    return kInvalidHandle;
  const Program& program = node.function->program;
  if (node.grid_x == 0 || node.grid_x > INT32_MAX || node.grid_y == 0 || node.grid_y > UINT16_MAX ||
      node.grid_z != 1 || node.block_x == 0 ||
      std::cmp_greater(node.block_x, program.most_threads) || node.block_y != 1 ||
      node.block_z != 1 || node.shared_bytes != 0 || node.extra != nullptr) {
    return kInvalidValue;
  }
  call = {node.function, {node.grid_x, node.grid_y, node.block_x}};
  call.parameters.resize(program.parameter_words);
  for (size_t i = 0, word = 0; i < program.parameter_bytes.size(); ++i) {
    std::memcpy(&call.parameters[word], node.parameters[i], program.parameter_bytes[i]);
    word += (program.parameter_bytes[i] + 7) / 8;
  }
  return kSuccess;
}

void run(const Call& call) {
  if (state.sticky_error != kSuccess) return;
  const Module& module = *call.module;
  ++state.counts["kernels"];
  if (module.text.find(".v4.b32") != std::string::npos) ++state.counts["vector kernels"];
  state.modules_run.insert(&module);
  const auto regions = framejit::simulator::regions_for(call.parameters, module.context->device);
  try {
    if (state.pattern.empty()) return simulate(module.program, call.grid, call.parameters, regions);
    simulate(
        parse_ptx(std::regex_replace(module.text, std::regex(state.pattern), state.replacement)),
        call.grid, call.parameters, regions);
  } catch (const Fault& fault) {
    constexpr std::array kErrors{kIllegalAddress, kMisalignedAddress, kAssert, kLaunchFailed};
    state.sticky_error = kErrors[static_cast<size_t>(fault.kind)];
    state.fault = fault.what();
  }
}

Error use_stream(Stream* stream) {
  if (state.sticky_error != kSuccess) return state.sticky_error;
  if (context_stack.back() == nullptr) return kInvalidContext;
  if (stream != nullptr && stream->context != context_stack.back()) return kInvalidHandle;
  state.latest_stream = stream;
  return stream != state.capturing ? refuse_during_capture() : kSuccess;
}

bool is_capturing(const Stream* stream) { return stream != nullptr && stream == state.capturing; }

Error load(const char* text, Module& module, std::string& log) {
  try {
    module = {context_stack.back(), text, parse_ptx(text)};
  } catch (const std::invalid_argument& error) {
    log = error.what();
    return kInvalidPtx;
  }
  const Program& program = module.program;
  const bool fits = program.architecture <= module.context->capability &&
                    program.shared_bytes <= kMostSharedBytes &&
                    8 * program.parameter_words <= kMostParameterBytes;
  log = "the kernel does not fit the device";
  return fits ? kSuccess : kInvalidPtx;
}

template <typename T, typename U>
Error give(T* place, U value) {
  *place = value;
  return kSuccess;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned flags) { return flags == 0 ? kSuccess : kInvalidValue; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }

int cuGetErrorName(int error, const char** name) {
  return kErrorNames.contains(error) ? give(name, kErrorNames.at(error).first) : kInvalidValue;
}

int cuGetErrorString(int error, const char** text) {
  return kErrorNames.contains(error) ? give(text, kErrorNames.at(error).second) : kInvalidValue;
}

int cuDeviceGet(int* device, int ordinal) {
  return ordinal >= 0 && ordinal < std::ssize(state.contexts) ? give(device, ordinal)
                                                              : kInvalidDevice;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = state.contexts.at(device).capability;
  const std::map<int, int> values = {{16, 132}, {75, capability / 10}, {76, capability % 10}};
  return values.contains(attribute) ? give(value, values.at(attribute)) : kInvalidValue;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) {
  return give(context, &state.contexts.at(device));
}

int cuCtxGetCurrent(Context** context) { return give(context, context_stack.back()); }
int cuCtxSetCurrent(Context* context) { return give(&context_stack.back(), context); }
int cuCtxPushCurrent_v2(Context* context) { return give(&context_stack.emplace_back(), context); }

int cuCtxPopCurrent_v2(Context** context) {
  if (context_stack.size() == 1) return kInvalidContext;
  *context = context_stack.back();
  context_stack.pop_back();
  return kSuccess;
}

int cuModuleLoadDataEx(Module** module, const void* image, unsigned count, const int* options,
                       void** values) {
  return enter([&] {
    if (context_stack.back() == nullptr) return kInvalidContext;
    if (const Error error = refuse_during_capture()) return error;
    std::string log;
    const Error error = load(static_cast<const char*>(image), state.modules.emplace_back(), log);
    if (error == kSuccess) return give(module, &state.modules.back());
    if (count == 2 && options[0] == 5 && options[1] == 6) {
      std::snprintf(static_cast<char*>(values[0]), reinterpret_cast<size_t>(values[1]), "%s",
                    log.c_str());
    }
    return error;
  });
}

int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  return module->program.name == name ? give(function, module) : kNotFound;
}

int cuLaunchKernel(Module* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   Stream* stream, void** parameters, void** extra) {
  return enter([&] {
    const NodeDescription node{function, grid_x,  grid_y,       grid_z,     block_x,
                               block_y,  block_z, shared_bytes, parameters, extra};
    Call call;
    if (const Error error = use_stream(stream)) return error;
    if (const Error error = read_call(node, call)) return error;
    is_capturing(stream) ? state.captured.push_back(call) : run(call);
    return kSuccess;
  });
}

int cuStreamIsCapturing(Stream* stream, int* status) {
  return enter([&] { return give(status, is_capturing(stream) ? 1 : 0); });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}

int cuGraphCreate(Graph** graph, unsigned flags) {
  return enter([&] { return flags == 0 ? give(graph, new Graph) : kInvalidValue; });
}

int cuGraphAddKernelNode_v2(Node** node, Graph* graph, Node* const* dependencies, size_t count,
                            const NodeDescription* description) {
  return enter([&] {
    Node added{.dependencies = {dependencies, dependencies + count}};
    if (const Error error = read_call(*description, added.call)) return error;
    return give(node, &graph->emplace_back(added));
  });
}

// Of the nodes that are ready, the newest runs first, so a missing edge gives a wrong result.
int cuGraphInstantiateWithFlags(GraphExec** exec, Graph* graph, unsigned long long /*flags*/) {
  return enter([&] {
    if (const Error error = refuse_during_capture()) return error;
    GraphExec order;
    const auto newest_first = std::views::reverse(*graph);
    const auto is_placed = [&](const Node* node) {
      return std::ranges::count(order, node, &GraphExec::value_type::first) != 0;
    };
    while (order.size() < graph->size()) {
      const Node& next = *std::ranges::find_if(newest_first, [&](const Node& node) {
        return !is_placed(&node) && std::ranges::all_of(node.dependencies, is_placed);
      });
      order.emplace_back(&next, next.call);
    }
    return give(exec, new GraphExec(order));
  });
}

int cuGraphExecKernelNodeSetParams_v2(GraphExec* exec, Node* node,
                                      const NodeDescription* description) {
  return enter([&] {
    const auto found = std::ranges::find(*exec, node, &GraphExec::value_type::first);
    return found == exec->end() ? kInvalidValue : read_call(*description, found->second);
  });
}

int cuGraphLaunch(GraphExec* exec, Stream* stream) {
  return enter([&] {
    if (const Error error = use_stream(stream)) return error;
    if (is_capturing(stream)) {
      state.is_capture_spoilt = true;
      return kCaptureUnsupported;
    }
    for (const auto& [node, call] : *exec) run(call);
    return kSuccess;
  });
}

int cuGraphExecDestroy(GraphExec* exec) {
  return enter([&] {
    delete exec;
    return refuse_during_capture();
  });
}

int cuGraphDestroy(Graph* graph) {
  return enter([&] {
    delete graph;
    return kSuccess;
  });
}

}  // extern "C"
#pragma GCC visibility pop

void* double_stream(int device, int number) {
  const std::scoped_lock lock(state.mutex);
  return &(state.streams[{device, number}] = {&state.contexts.at(device)});
}

void* double_latest_stream() { return state.latest_stream; }
void double_set_device(int device) { context_stack.back() = &state.contexts.at(device); }
void double_set_other_context() { context_stack.back() = &state.other_context; }

void double_begin_capture(void* stream) {
  state.capturing = static_cast<Stream*>(stream);
  state.is_capture_spoilt = false;
  state.captured.clear();
}

bool double_end_capture() {
  state.capturing = nullptr;
  return !state.is_capture_spoilt;
}

void double_replay_capture() { std::ranges::for_each(state.captured, run); }

const char* double_take_fault() {
  state.sticky_error = kSuccess;
  answer = std::exchange(state.fault, {});
  return answer.c_str();
}

int64_t double_count(const char* name) { return state.counts[name]; }
void double_fail_next(const char* name, int error) { state.planned_errors[name] = error; }

void double_plant(const char* pattern, const char* replacement) {
  state.pattern = pattern;
  state.replacement = replacement;
}

const char* double_take_ptx() {
  answer.clear();
  for (const Module* module : std::exchange(state.modules_run, {})) answer += module->text + "\f";
  return answer.c_str();
}
