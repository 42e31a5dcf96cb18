// Runs graphs of CUDA tensors through the real launch path, against the doubles.
#include <ATen/Context.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <gmock/gmock.h>

#include <thread>

#include "ir/graph_text.h"
#include "runtime/compiled_graph.h"
#include "tests/cuda/driver_double.h"
#include "tests/cuda/torch_cuda_double.h"

namespace framejit::runtime {
namespace {

using namespace simulator;
using testing::HasSubstr;
using testing::ThrowsMessage;

at::Tensor counting(int64_t count, at::ScalarType dtype = at::kFloat) {
  return at::arange(count, at::TensorOptions().dtype(dtype));
}

c10::Stream side_stream(int device, int number) {
  return c10::Stream(c10::Stream::UNSAFE, c10::Device(c10::kCUDA, device), number);
}

std::string negation_on(int device, int size = 8) {
  const std::string type = "f32[" + std::to_string(size) + "]@cuda:" + std::to_string(device);
  return "%x = input " + type + "\n%y = aten::neg(%x) -> (" + type + ")\nreturn %y";
}

// Three kernels, each of which needs all of the one before, with totals in the arena.
constexpr std::string_view kChain = R"(
    %x = input f32[512, 512]@cuda:0
    %scale = input float
    %a = aten::amax(%x, [0], False) -> (f32[512]@cuda:0)
    %b = aten::sub.Tensor(%x, %a, 1) -> (f32[512, 512]@cuda:0)
    %c = aten::amin(%b, [1], False) -> (f32[512]@cuda:0)
    %d = aten::add.Tensor(%x, %c, %scale) -> (f32[512, 512]@cuda:0)
    return %d)";

at::Tensor chain_input(int step) {
  return counting(512 * 512).mul(step).remainder(1001).view({512, 512});
}
at::Tensor chain(const at::Tensor& x, double scale) {
  return x.add(x.sub(x.amax(0)).amin(1), scale);
}

class LaunchTest : public testing::Test {
 protected:
  void TearDown() override { EXPECT_STREQ(double_take_fault(), ""); }

  void compile(std::string_view text, bool reduce_overhead = false) {
    const ir::Graph graph = ir::parse_graph(text);
    output_count_ = graph.outputs.size();
    graph_ = compile_graph(graph, {.reduce_overhead = reduce_overhead});
  }

  std::vector<c10::IValue> run_all(const std::vector<GraphInput>& inputs) {
    std::vector<c10::IValue> outputs(output_count_);
    run_ = {inputs.data(), outputs.data()};
    graph_->run(run_);
    return outputs;
  }
  at::Tensor run(const std::vector<GraphInput>& inputs) { return run_all(inputs)[0].toTensor(); }

  at::Tensor run_chain(int step, double scale) {
    const at::Tensor x = to_device(chain_input(step));
    return run({{&x}, {.real = scale}});
  }
  void expect_chain(int step, double scale) {
    EXPECT_TRUE(on_host(run_chain(step, scale)).equal(chain(chain_input(step), scale)));
  }

  // How often the driver function is called from here on.
  static auto counter(const char* name) {
    return [name, start = double_count(name)] { return double_count(name) - start; };
  }

  std::unique_ptr<CompiledGraph> graph_;
  size_t output_count_ = 0;
  GraphRun run_;
};

TEST_F(LaunchTest, FollowsTheCurrentStreamWithLaunchesAndMemory) {
  compile(kChain);
  const at::Tensor x = to_device(chain_input(1));
  const int live = live_allocations();
  for (const int number : {1, 0, 2}) {
    const c10::StreamGuard guard(side_stream(0, number));
    void* stream = number == 0 ? nullptr : double_stream(0, number);
    take_allocations();
    EXPECT_TRUE(on_host(run({{&x}, {.real = 2}})).equal(chain(chain_input(1), 2)));
    EXPECT_EQ(double_latest_stream(), stream);
    EXPECT_THAT(take_allocations(), testing::AllOf(testing::SizeIs(testing::Ge(2)),
                                                   testing::Each(Allocation{0, stream})));
    EXPECT_EQ(live_allocations(), live);
  }
}

TEST_F(LaunchTest, RunsEachKernelOnItsTensorsDevice) {
  for (const bool reduce_overhead : {false, true}) {
    compile(R"(
      %x = input f32[8]@cuda:0
      %y = input f32[8]@cuda:1
      %scale = input f32[]
      %a = aten::mul.Tensor(%x, %scale) -> (f32[8]@cuda:0)
      %b = aten::mul.Tensor(%y, %scale) -> (f32[8]@cuda:1)
      return %a, %b)",
            reduce_overhead);
    EXPECT_EQ(graph_->kernel_count(), 2);
    const at::Tensor x = to_device(counting(8), 0);
    const at::Tensor y = to_device(counting(8).add(1), 1);
    const at::Tensor scale = at::scalar_tensor(3, at::kFloat);
    const c10::StreamGuard stream(side_stream(1, 1));
    const c10::DeviceGuard elsewhere(c10::Device(c10::kCUDA, 2));
    const std::vector<c10::IValue> results = run_all({{&x}, {&y}, {&scale}});
    EXPECT_EQ(results[0].toTensor().device(), x.device());
    EXPECT_EQ(results[1].toTensor().device(), y.device());
    EXPECT_TRUE(on_host(results[0].toTensor()).equal(counting(8).mul(3)));
    EXPECT_TRUE(on_host(results[1].toTensor()).equal(counting(8).add(1).mul(3)));
    EXPECT_EQ(double_latest_stream(), double_stream(1, 1));
    EXPECT_EQ(c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index(), 2);
  }
}

// The simulator faults if a kernel reads the CPU's memory.
TEST_F(LaunchTest, CpuScalarsReachKernelsByValue) {
  for (const bool reduce_overhead : {false, true}) {
    compile(R"(
      %x = input f32[8]@cuda:0
      %steps = input i16[4]
      %shift = input int
      %first = aten::select.int(%steps, 0, 1) -> (i16[] view %steps + 1)
      %last = aten::select.int(%steps, 0, 3) -> (i16[] view %steps + 3)
      %product = aten::mul.Tensor(%first, %last) -> (i16[])
      %a = aten::mul.Tensor(%x, %product) -> (f32[8]@cuda:0)
      %b = aten::add.Tensor(%a, %first, %shift) -> (f32[8]@cuda:0)
      %c = aten::sub.Tensor(%b, %last, 1) -> (f32[8]@cuda:0)
      %next = aten::neg_(%steps) -> (i16[4] same %steps) writes(%steps)
      return %c)",
            reduce_overhead);
    EXPECT_THAT(graph_->describe(), testing::Not(HasSubstr("call")));
    const at::Tensor x = to_device(counting(8));
    const at::Tensor steps = counting(4, at::kShort).add(1);
    for (const int sign : {1, -1}) {
      const at::Tensor result = on_host(run({{&x}, {&steps}, {.integer = 5}}));
      EXPECT_TRUE(result.equal(counting(8).mul(8).add(sign * 6)));
    }
  }
}

TEST_F(LaunchTest, CopiesBetweenDevicesGoToTheDispatcher) {
  compile(R"(
    %x = input f32[]@cuda:0
    %y = input f32[]@cuda:1
    %z = input f32[]
    %a = aten::copy_(%x, %y, False) -> (f32[]@cuda:0 same %x) writes(%x)
    %b = aten::copy_(%x, %z, True) -> (f32[]@cuda:0 same %x) writes(%x)
    %c = aten::type_as(%x, %z) -> (f32[])
    return %c)");
  EXPECT_EQ(graph_->kernel_count(), 0);
}

TEST_F(LaunchTest, ProductsThatMayUseTf32GoToTheDispatcher) {
  const std::string product =
      "%x = input f32[4, 4]@cuda:0\n%y = aten::mm(%x, %x) -> (f32[4, 4]@cuda:0)";
  compile(product + "\nreturn %y");
  EXPECT_EQ(graph_->kernel_count(), 1);
  compile(product + " tf32\nreturn %y");
  EXPECT_EQ(graph_->kernel_count(), 0);
}

TEST_F(LaunchTest, AThreadThatHasNotUsedCudaGetsAContext) {
  compile(kChain);
  const auto launches = counter("cuLaunchKernel");
  std::thread([&] { expect_chain(1, 2); }).join();
  EXPECT_GT(launches(), 0);
}

TEST_F(LaunchTest, TheUsersOwnContextGetsEagersKernels) {
  compile(negation_on(0));
  const at::Tensor x = to_device(counting(8));
  const int negations = dispatched_negations();
  double_set_other_context();
  EXPECT_TRUE(on_host(run({{&x}})).equal(counting(8).neg()));
  double_set_device(0);
  EXPECT_EQ(dispatched_negations(), negations + 1);
}

TEST_F(LaunchTest, EveryGpuFromSm75OnGetsKernels) {
  constexpr int kSm70 = 4;
  for (int device = 0; device < 6; ++device) {
    const auto loads = counter("cuModuleLoadDataEx");
    compile(negation_on(device, 9));
    compile(negation_on(device, 9));
    const at::Tensor x = to_device(counting(9), device);
    EXPECT_TRUE(on_host(run({{&x}})).equal(counting(9).neg()));
    EXPECT_EQ(graph_->kernel_count(), device == kSm70 ? 0 : 1);
    EXPECT_EQ(loads(), graph_->kernel_count());
  }
}

TEST_F(LaunchTest, DriverErrorsHaveNames) {
  double_fail_next("cuModuleLoadDataEx", 218);
  EXPECT_THAT([&] { compile(negation_on(0, 10)); },
              ThrowsMessage<std::runtime_error>(HasSubstr("CUDA_ERROR_INVALID_PTX")));
  compile(negation_on(0, 10));
  const at::Tensor x = to_device(counting(10));
  double_fail_next("cuLaunchKernel", 701);
  EXPECT_THAT([&] { run({{&x}}); },
              ThrowsMessage<std::runtime_error>(
                  HasSubstr("(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES), from cuLaunchKernel")));
  EXPECT_FALSE(run_.is_committed);
}

TEST_F(LaunchTest, ABadIndexIsAnAssertionThatLaterCallsReport) {
  compile(R"(
    %x = input f32[4]@cuda:0
    %index = input i64[4]@cuda:0
    %y = aten::index_select(%x, 0, %index) -> (f32[4]@cuda:0) may_raise
    return %y)");
  const at::Tensor x = to_device(counting(4));
  const at::Tensor index = to_device(counting(4, at::kLong).add(1));
  const auto run_twice = [&] {
    for (int i = 0; i < 2; ++i) run({{&x}, {&index}});
  };
  EXPECT_THAT(run_twice,
              ThrowsMessage<std::runtime_error>(HasSubstr("device-side assert triggered")));
  EXPECT_THAT(double_take_fault(), HasSubstr("an assertion failed"));
}

TEST_F(LaunchTest, TheUserCanCaptureARun) {
  for (const bool reduce_overhead : {false, true}) {
    compile(kChain, reduce_overhead);
    expect_chain(1, 2);
    // A start that is not aligned needs kernels that are compiled during the capture.
    const at::Tensor x = to_device(counting((512 * 512) + 1));
    x.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef{512, 512},
                                                   c10::IntArrayRef{512, 1}, 1);
    const c10::StreamGuard guard(side_stream(0, 1));
    const auto kernels = counter("kernels");
    const PrivatePool pool;
    double_begin_capture(double_stream(0, 1));
    const at::Tensor result = run({{&x}, {.real = 2}});
    graph_.reset();
    EXPECT_TRUE(double_end_capture());
    EXPECT_EQ(kernels(), 0);
    for (const int step : {3, 5}) {
      on_host(x).copy_(chain_input(step));
      double_replay_capture();
      EXPECT_TRUE(on_host(result).equal(chain(chain_input(step), 2)));
    }
  }
}

TEST_F(LaunchTest, AGraphFollowsNewAddressesAndNumbersAndSparesOldResults) {
  compile(kChain, true);
  const auto plain_launches = counter("cuLaunchKernel");
  const auto graph_launches = counter("cuGraphLaunch");
  const auto instances = counter("cuGraphInstantiateWithFlags");
  std::vector<at::Tensor> kept;
  for (int step = 1; step <= 4; ++step) kept.push_back(run_chain(step, step + 1));
  for (int step = 1; step <= 4; ++step) {
    EXPECT_TRUE(on_host(kept[step - 1]).equal(chain(chain_input(step), step + 1)));
  }
  EXPECT_EQ(plain_launches(), 0);
  EXPECT_EQ(graph_launches(), 4);
  EXPECT_EQ(instances(), 1);
}

TEST_F(LaunchTest, GraphsAreFewAndDieWithTheirOwner) {
  compile(kChain, true);
  const auto instances = counter("cuGraphInstantiateWithFlags");
  const auto destroyed = counter("cuGraphExecDestroy");
  for (int number = 0; number < 7; ++number) {
    const c10::StreamGuard guard(side_stream(0, number));
    expect_chain(number, 2);
  }
  graph_.reset();
  EXPECT_EQ(instances(), 4);
  EXPECT_EQ(destroyed(), 4);
}

TEST_F(LaunchTest, AGraphThatTheDriverRefusesBecomesPlainLaunches) {
  for (const char* call : {"cuGraphAddKernelNode_v2", "cuGraphInstantiateWithFlags",
                           "cuGraphExecKernelNodeSetParams_v2"}) {
    compile(kChain, true);
    const auto plain_launches = counter("cuLaunchKernel");
    double_fail_next(call, 1);
    for (int step = 1; step <= 3; ++step) expect_chain(step, step);
    EXPECT_GT(plain_launches(), 0) << call;
  }
}

constexpr std::string_view kWriteThenCall = R"(
    %x = input f32[8]@cuda:0
    %a = aten::mul_.Tensor(%x, 2) -> (f32[8]@cuda:0 same %x) writes(%x)
    %b = aten::neg(%x) -> (f32[8]@cuda:0) opaque
    %c = aten::add_.Tensor(%x, %b, 3) -> (f32[8]@cuda:0 same %x) writes(%x)
    %d = aten::sum(%x, None) -> (f32[]@cuda:0)
    %e = aten::arange(9, None, None, None, None) -> (i64[9]@cuda:0)
    return %d, %e)";

TEST_F(LaunchTest, QueuedKernelsComeBeforeACallAndKeepItsResult) {
  compile(kWriteThenCall, true);
  const at::Tensor x = to_device(counting(8));
  EXPECT_EQ(on_host(run({{&x}})).item<float>(), -4 * 28);
}

TEST_F(LaunchTest, QueuedWritesHappenDespiteALaterError) {
  compile(kWriteThenCall, true);
  const at::Tensor x = to_device(counting(8));
  fail_allocation_after(2);
  EXPECT_THAT([&] { run({{&x}}); }, ThrowsMessage<c10::Error>(HasSubstr("out of memory")));
  EXPECT_TRUE(run_.is_committed);
  EXPECT_TRUE(on_host(x).equal(counting(8).mul(-4)));
}

}  // namespace
}  // namespace framejit::runtime
