// As a library, an op that ignores the current stream. As a program, one race; with an argument, none.
__global__ void add_one(float *values) { values[threadIdx.x] += 1; }

extern "C" void add_one_on_stream_0(float *values) { add_one<<<1, 32>>>(values); }

int main(int count, char **) {
  float *values;
  cudaStream_t stream;
  cudaMalloc(&values, 128);
  cudaStreamCreateWithFlags(&stream, count > 1 ? cudaStreamDefault : cudaStreamNonBlocking);
  add_one<<<1, 32, 0, stream>>>(values);  // first
  cudaMemset(values, 0, 128);  // second
  return cudaDeviceSynchronize();
}
