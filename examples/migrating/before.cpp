// A handle in a static, whose destructor runs after the driver's exit handler. after.cpp is the same on cukeep.
#include <stdexcept>

// As in cublas_v2.h, which would need the toolkit.
using cublasHandle_t = struct cublasContext *;
extern "C" int cublasCreate_v2(cublasHandle_t *handle);
extern "C" int cublasDestroy_v2(cublasHandle_t handle);

static struct Owner {
    cublasHandle_t native = nullptr;
    ~Owner() {
        if (native) cublasDestroy_v2(native);
    }
} owner;

cublasHandle_t blas() {
    if (!owner.native && cublasCreate_v2(&owner.native) != 0) throw std::runtime_error("no cuBLAS");
    return owner.native;
}

int main() { return blas() ? 0 : 1; }
