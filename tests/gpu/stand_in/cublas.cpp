// cuBLAS's prototypes. Each call is passed on to Python, with its arguments as 64-bit words.
#include <cstddef>

using Word = long long;
extern "C" {
int (*receiver)(const char*, const Word*, int);
}

template <class... Arguments> static int pass(const char* name, Arguments... arguments) {
  const Word words[] = {(Word)arguments...};
  return receiver(name, words, sizeof...(arguments));
}

extern "C" {
int cublasCreate_v2(void** handle) { return pass("create", handle); }
int cublasSetStream_v2(void* handle, void* stream) { return pass("set_stream", handle, stream); }
int cublasSetWorkspace_v2(void* handle, void* workspace, size_t size) {
  return pass("set_workspace", handle, workspace, size);
}
int cublasGemmStridedBatchedEx(void* handle, int transa, int transb, int m, int n, int k,
                               const void* alpha, const void* A, int Atype, int lda, Word strideA,
                               const void* B, int Btype, int ldb, Word strideB, const void* beta,
                               void* C, int Ctype, int ldc, Word strideC, int count, int compute,
                               int algorithm) {
  return pass("gemm", handle, transa, transb, m, n, k, alpha, beta, count, compute, algorithm, A,
              Atype, lda, strideA, B, Btype, ldb, strideB, C, Ctype, ldc, strideC);
}
int cublasGemmEx(void* handle, int transa, int transb, int m, int n, int k, const void* alpha,
                 const void* A, int Atype, int lda, const void* B, int Btype, int ldb,
                 const void* beta, void* C, int Ctype, int ldc, int compute, int algorithm) {
  return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                    Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, compute, algorithm);
}
}
