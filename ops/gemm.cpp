#include "gemm.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include "bridge.h"
#include "projection/gemm.h"

#ifdef ELMAN_WITH_CUDA
#include <cublas_v2.h>
#include <dlfcn.h>

// ATen's own header for this would need those of cuSPARSE and cuSOLVER too.
namespace at::cuda {
C10_IMPORT cublasHandle_t getCurrentCUDABlasHandle();
}
#endif

namespace elman::ops {
namespace {

// See kernels/projection/gemm.h.
bool blas_is_slow() {
#ifdef __x86_64__
  return at::hasMKL() && !__builtin_cpu_is("intel") && kernels::cpu_target() != kernels::Target::kPortable;
#else
  return false;
#endif
}

// All have the state's type.
void wide_gemm_on_cpu(Tensor out, const Tensor& a, const Tensor& b) {
  if (!beats_blas(out, out.size(-2), out.size(-1))) {
    out.dim() == 2 ? at::mm_out(out, a, b) : at::bmm_out(out, a, b);
    return;
  }
  const kernels::View products = view_of(out);
  for (int64_t i = 0; i < (out.dim() == 2 ? 1 : out.size(0)); ++i) {
    const kernels::CpuGemm job{out.size(-2),
                               out.size(-1),
                               a.size(-1),
                               view_of(a).from<float>(i),
                               view_of(b).from<float>(i),
                               products.at<float>(i, 0, 0),
                               products.sequence_stride};
    check(kernels::run_on_cpu(job, context_for(at::kCPU)));
  }
}

// Few CPUs are quick in 16 bits.
void gemm_on_cpu(const Tensor& out, const Tensor& a, const Tensor& b) {
  const at::ScalarType wide = state_type(a.scalar_type());
  const Tensor product = out.scalar_type() == wide ? out : at::empty(out.sizes(), out.options().dtype(wide));
  wide_gemm_on_cpu(product, a.to(wide), b.to(wide));
  if (!product.is_same(out)) out.copy_(product);
}

#ifdef ELMAN_WITH_CUDA
// The handle is PyTorch's, so the function must come from the very cuBLAS that PyTorch has loaded.
template <class Function>
Function* from_cublas(const char* name) {
  void* const function = dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), name);
  TORCH_CHECK(function != nullptr, "elman: PyTorch's cuBLAS has no ", name, "; it must be that of CUDA 12 or later");
  return reinterpret_cast<Function*>(function);
}

cudaDataType_t data_type(const Tensor& tensor) {
  constexpr cudaDataType_t kTypes[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
  return kTypes[static_cast<int>(dtype_of(tensor))];
}

// A matrix as cuBLAS, whose order is column-major, must read it to get its transpose.
struct Transposed {
  Tensor tensor;
  cublasOperation_t operation;
  int64_t pitch;

  static Transposed of(const Tensor& matrix) {
    const auto pitch_along = [&](int64_t dim) {
      const int64_t other = -3 - dim, pitch = matrix.size(other) == 1 ? matrix.size(dim) : matrix.stride(other);
      return (matrix.stride(dim) == 1 || matrix.size(dim) == 1) && pitch >= matrix.size(dim) ? pitch : 0;
    };
    if (const int64_t pitch = pitch_along(-1); pitch > 0) return {matrix, CUBLAS_OP_N, pitch};
    if (const int64_t pitch = pitch_along(-2); pitch > 0) return {matrix, CUBLAS_OP_T, pitch};
    return {matrix.contiguous(), CUBLAS_OP_N, matrix.size(-1)};
  }
};

// out^T = b^T a^T
void gemm_on_gpu(const Tensor& out, const Tensor& a, const Tensor& b, Precision precision) {
  static const auto single = from_cublas<decltype(cublasGemmEx_64)>("cublasGemmEx_64");
  static const auto batched = from_cublas<decltype(cublasGemmStridedBatchedEx_64)>("cublasGemmStridedBatchedEx_64");
  std::optional<at::NoTF32Guard> exact;  // the handle's own mode then adds no TF32
  if (precision == Precision::kExact) exact.emplace();
  cublasHandle_t handle = at::cuda::getCurrentCUDABlasHandle();

  const bool doubles = a.scalar_type() == at::kDouble,
             tf32 = a.scalar_type() == at::kFloat && precision == Precision::kTf32;
  const cublasComputeType_t compute =
      doubles ? CUBLAS_COMPUTE_64F : (tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
  static constexpr double kDoubles[] = {0, 1};
  static constexpr float kFloats[] = {0, 1};
  const auto number = [&](int value) { return doubles ? static_cast<const void*>(&kDoubles[value]) : &kFloats[value]; };

  const Transposed left = Transposed::of(b), right = Transposed::of(a);
  const Transposed result = Transposed::of(out);
  TORCH_INTERNAL_ASSERT(result.tensor.is_same(out) && result.operation == CUBLAS_OP_N);
  const int64_t m = out.size(-1), n = out.size(-2), k = a.size(-1), pitch = result.pitch;
  const void *first = left.tensor.const_data_ptr(), *second = right.tensor.const_data_ptr();
  const cublasStatus_t status =
      out.dim() == 2 || out.size(0) == 1
          ? single(handle, left.operation, right.operation, m, n, k, number(1), first, data_type(b), left.pitch, second,
                   data_type(a), right.pitch, number(0), out.mutable_data_ptr(), data_type(out), pitch, compute,
                   CUBLAS_GEMM_DEFAULT)
          : batched(handle, left.operation, right.operation, m, n, k, number(1), first, data_type(b), left.pitch,
                    left.tensor.stride(0), second, data_type(a), right.pitch, right.tensor.stride(0), number(0),
                    out.mutable_data_ptr(), data_type(out), pitch, out.stride(0), out.size(0), compute,
                    CUBLAS_GEMM_DEFAULT);
  TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "elman: cuBLAS failed with status ", static_cast<int>(status),
              " to multiply ", a.sizes(), " by ", b.sizes());
}
#else
void gemm_on_gpu(const Tensor& out, const Tensor& /*a*/, const Tensor& /*b*/, Precision /*precision*/) {
  gpu_context(out.device());  // says that this build cannot
}
#endif

}  // namespace

Precision rnn_precision() {
  const bool allowed = at::globalContext().allowTF32CuDNN(at::Float32Op::RNN);
  return allowed && !at::NoTF32Guard::should_disable_tf32() ? Precision::kTf32 : Precision::kExact;
}

bool beats_blas(const Tensor& like, int64_t rows, int64_t columns) {
  constexpr int64_t kLeastSide = 8;  // a thinner product would only pack its other factor
  return like.is_cpu() && like.scalar_type() == at::kFloat && blas_is_slow() && std::min(rows, columns) >= kLeastSide &&
         std::max(rows, columns) >= kernels::CpuGemm::kLeastShare * at::get_num_threads();
}

void gemm(const Tensor& out, const Tensor& a, const Tensor& b, Precision precision) {
  if (out.numel() == 0 || a.size(-1) == 0) {
    out.zero_();
  } else if (out.is_cuda()) {
    gemm_on_gpu(out, a, b, precision);
  } else {
    gemm_on_cpu(out, a, b);
  }
}

}  // namespace elman::ops
