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

extern "C" {
int cublasSetMathMode(void* handle, int mode) { return pass("set_math_mode", handle, mode); }
int cublasGemmBatchedEx(void* handle, int transa, int transb, int m, int n, int k,
                        const void* alpha, const void* const A[], int Atype, int lda,
                        const void* const B[], int Btype, int ldb, const void* beta,
                        void* const C[], int Ctype, int ldc, int count, int compute,
                        int algorithm) {
  return pass("gemm_by_table", handle, transa, transb, m, n, k, alpha, beta, count, compute,
              algorithm, A, Atype, lda, 0, B, Btype, ldb, 0, C, Ctype, ldc, 0);
}

int cublasLtMatmulDescCreate(void** made, int compute, int scale) {
  return pass("describe", made, compute, scale);
}
int cublasLtMatrixLayoutCreate(void** made, int type, size_t rows, size_t columns, Word leading) {
  return pass("describe", made, type, rows, columns, leading);
}
int cublasLtMatmulPreferenceCreate(void** made) { return pass("describe", made); }
int cublasLtMatmulDescSetAttribute(void* of, int name, const void* value, size_t size) {
  return pass("set_attribute", of, name, value, size);
}
int cublasLtMatmulPreferenceSetAttribute(void* of, int name, const void* value, size_t size) {
  return pass("set_attribute", of, name, value, size);
}
// These may come after their machine has gone.
int cublasLtMatmulDescDestroy(void*) { return 0; }
int cublasLtMatrixLayoutDestroy(void*) { return 0; }
int cublasLtMatmulPreferenceDestroy(void*) { return 0; }
int cublasLtMatmulAlgoGetHeuristic(void* handle, void* operation, void* A, void* B, void* C,
                                   void* D, void* preference, int wanted, void* results,
                                   int* found) {
  return pass("heuristic", handle, operation, preference, wanted, results, found);
}
int cublasLtMatmul(void* handle, void* operation, const void* alpha, const void* A, void* Adesc,
                   const void* B, void* Bdesc, const void* beta, const void* C, void* Cdesc,
                   void* D, void* Ddesc, const void* algorithm, void* workspace, size_t size,
                   void* stream) {
  return pass("matmul", operation, alpha, beta, algorithm, workspace, size, stream, A, Adesc, B,
              Bdesc, C, Cdesc, D, Ddesc);
}
}
