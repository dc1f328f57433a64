// This calls CUDA's graph API itself, because at::cuda::CUDAGraph reaches into the rest of the process:
// - It puts the default random generator into capture mode. Random ops of other threads then throw, and they go on
//   throwing after a capture that failed.
// - In PyTorch 2.12 to 2.14, destroying one frees the cuBLAS workspace of its stream, which other graphs may still use.

#include "streams/cuda_graphs.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <vector>

namespace elman::detail {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// A library's set-up at first use may wait for the whole device, which would spoil another thread's capture.
std::mutex capture_mutex;

// A stream to capture on, which nothing else uses meanwhile. A graph keeps using the cuBLAS workspace of the stream it
// was captured on, and PyTorch's own pool deals the same 32 streams to everyone.
class CaptureStream {
 public:
  explicit CaptureStream(c10::DeviceIndex device) {
    const std::lock_guard lock(capture_mutex);
    const auto idle = std::ranges::find(idle_streams(), device, &c10::cuda::CUDAStream::device_index);
    if (idle != idle_streams().end()) {
      held_.splice(held_.end(), idle_streams(), idle);
      return;
    }
    const c10::cuda::CUDAGuard on_device(device);
    cudaStream_t created = nullptr;
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    held_.push_back(c10::cuda::getStreamFromExternal(created, device));
  }
  CaptureStream(const CaptureStream&) = delete;
  CaptureStream& operator=(const CaptureStream&) = delete;
  ~CaptureStream() {
    const std::lock_guard lock(capture_mutex);
    idle_streams().splice(idle_streams().end(), held_);
  }

  [[nodiscard]] c10::cuda::CUDAStream get() const { return held_.front(); }

 private:
  // Streams are reused and never destroyed, since PyTorch's allocators and workspaces remember them.
  static std::list<c10::cuda::CUDAStream>& idle_streams() {
    static auto* streams = new std::list<c10::cuda::CUDAStream>;
    return *streams;
  }

  std::list<c10::cuda::CUDAStream> held_;  // one node, which moves between the lists without allocating
};

// Memory, on the device and pinned, that stays reserved for the graphs even where their tensors have been freed.
class PrivatePool {
 public:
  explicit PrivatePool(c10::cuda::CUDAStream stream) : stream_(stream) {}
  PrivatePool(const PrivatePool&) = delete;
  PrivatePool& operator=(const PrivatePool&) = delete;
  ~PrivatePool() {  // NOLINT(bugprone-exception-escape): only an allocator without pools throws
    for (; references_ > 0; --references_) {
      allocator::releasePool(stream_.device_index(), id_);
      at::getHostAllocator(at::kCUDA)->release_pool(id_);
    }
  }

  // From open() to close(), allocations on the stream come from this pool.
  void open() {
    allocator::beginAllocateToPool(stream_.device_index(), id_,
                                   [ours = stream_.stream()](cudaStream_t stream) { return stream == ours; });
    at::getHostAllocator(at::kCUDA)->begin_allocate_to_pool(
        id_, [ours = stream_.unwrap()](c10::Stream stream) { return stream == ours; });
    ++references_;
  }

  void close() {
    allocator::endAllocateToPool(stream_.device_index(), id_);
    at::getHostAllocator(at::kCUDA)->end_allocate_to_pool(id_);
  }

 private:
  c10::cuda::CUDAStream stream_;
  c10::MempoolId_t id_ = at::cuda::graph_pool_handle();
  int references_ = 0;  // the allocators count one for each open()
};

using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;
using Executable = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

class PooledGraphs final : public CudaGraphs {
 public:
  explicit PooledGraphs(c10::Device device) : stream_(device.index()), pool_(stream_.get()) {}

  std::function<void()> capture(const std::function<void()>& work) override {
    const std::lock_guard lock(capture_mutex);
    const c10::cuda::CUDAStream stream = stream_.get();
    c10::cuda::getCurrentCUDAStream(stream.device_index()).synchronize();
    const c10::cuda::CUDAStreamGuard on_stream(stream);

    // Libraries create their handles and workspaces on first use, which a capture does not allow.
    work();
    work();
    stream.synchronize();

    const Graph graph = record(work);
    cudaGraphExec_t executable = nullptr;
    // The flag is for PyTorch's cudaMallocAsync backend, whose allocations become nodes of the graph.
    C10_CUDA_CHECK(cudaGraphInstantiateWithFlags(&executable, graph.get(), cudaGraphInstantiateFlagAutoFreeOnLaunch));
    executables_.emplace_back(executable, cudaGraphExecDestroy);
    return [executable, device = stream.device_index()] {
      C10_CUDA_CHECK(cudaGraphLaunch(executable, c10::cuda::getCurrentCUDAStream(device)));
    };
  }

 private:
  Graph record(const std::function<void()>& work) {
    std::exception_ptr failure;
    cudaGraph_t captured = nullptr;
    pool_.open();
    // In this mode, other threads may go on using the GPU.
    cudaError_t status = cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal);
    if (status == cudaSuccess) {
      try {
        work();
      } catch (...) {
        failure = std::current_exception();
      }
      status = cudaStreamEndCapture(stream_.get(), &captured);  // also after a failure, or it would stay in capture
    }
    Graph graph(captured, cudaGraphDestroy);
    pool_.close();
    if (failure) {
      static_cast<void>(cudaGetLastError());  // or this thread's next launch would report the spoiled capture
      std::rethrow_exception(failure);
    }
    C10_CUDA_CHECK(status);
    return graph;
  }

  CaptureStream stream_;
  PrivatePool pool_;
  std::vector<Executable> executables_;
};

}  // namespace

std::unique_ptr<CudaGraphs> CudaGraphs::create(c10::Device device) { return std::make_unique<PooledGraphs>(device); }

}  // namespace elman::detail
