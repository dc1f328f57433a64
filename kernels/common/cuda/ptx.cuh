// Every PTX instruction that the kernels spell out. Unless noted, they exist from sm_80 on.
#pragma once

#include "common/types.h"

namespace elman::kernels::ptx {

using std::uint32_t;

// Within 2 ulp; denormal results are zero.
ELMAN_DEVICE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

ELMAN_DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Relative error 2^-11: for 16-bit results only.
ELMAN_DEVICE float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

ELMAN_DEVICE float to_float(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// Rounds two floats to nearest even; `low` goes to the lower half.
template <class T>
ELMAN_DEVICE uint32_t round_pair(float low, float high) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Rounds to the nearest TF32 value. The tensor cores would cut the last bits off, which pulls every value towards zero.
ELMAN_DEVICE float round_to_tf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

// c += a b on the tensor cores, for a [16, 16] and b [16, 8]. With g = lane / 4 and q = lane % 4, a lane holds
// columns 2q and 2q+1 of a's rows g, g+8 in x, y, and columns 2q+8 and 2q+9 in z, w; the same rows of b's column g
// in x, y; and columns 2q and 2q+1 of c's rows g and g+8. For float, a word is one TF32 value and not a pair.
template <class T>
ELMAN_DEVICE void mma(float4& c, uint4 a, uint2 b) {
  if constexpr (std::is_same_v<T, float>) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  } else if constexpr (std::is_same_v<T, Half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  }
}

// Two relaxed atomic loads of 64 bits in one instruction. Each word is atomic; the pair is not.
// The words stay whole, since ptxas would copy their halves at once, and so wait for the load.
ELMAN_DEVICE ulonglong2 load_relaxed(const uint2* from) {
  ulonglong2 words;
  asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];" : "=l"(words.x), "=l"(words.y) : "l"(from) : "memory");
  return words;
}

ELMAN_DEVICE void store_relaxed(uint2* to, uint2 word) {
  asm volatile("{.reg .b64 a; mov.b64 a, {%1, %2}; st.relaxed.gpu.global.b64 [%0], a;}" ::"l"(to), "r"(word.x),
               "r"(word.y)
               : "memory");
}

// One relaxed atomic access of 128 bits.
ELMAN_DEVICE uint4 load_relaxed(const uint4* from) {
  uint4 word;
  asm volatile(
      "{.reg .b128 w; .reg .b64 a, b; ld.relaxed.gpu.global.b128 w, [%4];"
      " mov.b128 {a, b}, w; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b;}"
      : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
      : "l"(from)
      : "memory");
  return word;
}

ELMAN_DEVICE void store_relaxed(uint4* to, uint4 word) {
  asm volatile(
      "{.reg .b128 w; .reg .b64 a, b; mov.b64 a, {%1, %2}; mov.b64 b, {%3, %4};"
      " mov.b128 w, {a, b}; st.relaxed.gpu.global.b128 [%0], w;}" ::"l"(to),
      "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w)
      : "memory");
}

// address + a * b bytes, in one mad.wide. The compiler would hoist a 64-bit conversion out of the loop, and then need
// several instructions.
ELMAN_DEVICE void* offset(void* address, int a, int b) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(a), "r"(b));
  return address;
}

// a | (b ^ c), as the single instruction that the compiler does not always find.
ELMAN_DEVICE uint32_t or_xor(uint32_t a, uint32_t b, uint32_t c) {
  asm("lop3.b32 %0, %0, %1, %2, 0xF6;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Hides how a value was made, so that the compiler keeps it in a register and does not rework the arithmetic around it.
template <class T>
  requires(sizeof(T) == 4)
ELMAN_DEVICE T opaque(T x) {
  asm("" : "+r"(x));
  return x;
}

template <class T>
ELMAN_DEVICE T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// The same, and it stays in order with barriers and waits.
ELMAN_DEVICE float pinned(float x) {
  asm volatile("" : "+f"(x));
  return x;
}

// x, in a way that not even ptxas can see through, so that nothing made from it is moved out of a loop. Called by
// whole warps.
ELMAN_DEVICE uint32_t afresh(uint32_t x) { return x & __activemask(); }

// Returns once the stream's earlier kernels have ended, and their writes can be read. Before sm_90, no kernel starts
// sooner than that.
ELMAN_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

ELMAN_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

ELMAN_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// __syncthreads(), for warps that reach it from different places in the code.
ELMAN_DEVICE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

// `wanted` saves a branch.
ELMAN_DEVICE float2 load_shared_or_zero(uint32_t address, bool wanted) {
  float2 pair{};
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p ld.shared.v2.f32 {%0, %1}, [%2];}"
               : "+f"(pair.x), "+f"(pair.y)
               : "r"(address), "r"(int{wanted})
               : "memory");
  return pair;
}

// Four 8 x 8 matrices of 16-bit values from shared memory, in mma()'s layout. Lanes 8i to 8i + 7 name the rows of
// matrix i; or its columns, if kTransposed.
template <bool kTransposed>
ELMAN_DEVICE uint4 load_matrices(uint32_t row) {
  uint4 pairs;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
                 : "r"(row)
                 : "memory");
  }
  return pairs;
}

template <bool kTransposed>
ELMAN_DEVICE uint4 load_matrices(const void* row) {
  return load_matrices<kTransposed>(shared_address(row));
}

// Starts a copy of 16 aligned bytes from global to shared memory. `wanted` saves a branch, inside which the compiler
// would work out the addresses anew.
ELMAN_DEVICE void copy_async(void* to, const void* from, bool wanted = true) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global.L2::128B [%1], [%2], 16;}" ::"r"(int{wanted}),
      "r"(shared_address(to)), "l"(from)
      : "memory");
}

// The same copy; but if there is nothing to read, it writes zeros.
ELMAN_DEVICE void copy_or_zero_async(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

// The whole copy, the other way. It reads `from` in any case.
ELMAN_DEVICE void copy_out(void* to, const void* from, bool wanted = true) {
  const uint4 words = *static_cast<const uint4*>(from);
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5};}" ::"r"(int{wanted}),
               "l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

ELMAN_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are in flight.
template <int kPending>
ELMAN_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace elman::kernels::ptx
