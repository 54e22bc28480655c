// Wine 8 lacks bcryptprimitives.dll, from which every extension written in Rust takes this.
#include <stddef.h>

unsigned char SystemFunction036(void* data, unsigned long bytes);  // RtlGenRandom

__declspec(dllexport) int ProcessPrng(void* data, size_t bytes) {
  return SystemFunction036(data, (unsigned long)bytes);
}
