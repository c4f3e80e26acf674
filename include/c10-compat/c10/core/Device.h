// c10's devices, for code that uses c10's streams without libtorch. See c10/cuda/CUDAStream.h.
#pragma once

#include <cstdint>
#include <ostream>
#include <stdexcept>
#include <string>

namespace c10 {
inline namespace onestream_v2 {

using DeviceIndex = int8_t;

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class DeviceType : int8_t { CPU = 0, CUDA = 1 };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;

class Device {
 public:
  Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
  // "cpu", "cuda" or "cuda:N".
  Device(const std::string &text) : Device(text == "cpu" ? kCPU : kCUDA) {
    const bool has_digits = text.size() > 5 && text.size() < 8 && text.find_first_not_of("0123456789", 5) == std::string::npos;
    if (has_digits) index_ = static_cast<DeviceIndex>(std::stoi(text.substr(5)));
    if (text != str()) throw Error("'" + text + "' is no device: write cpu, cuda or cuda:N");
  }

  DeviceType type() const { return type_; }
  DeviceIndex index() const { return index_; }
  bool has_index() const { return index_ != -1; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_cpu() const { return type_ == kCPU; }
  std::string str() const { return (is_cuda() ? "cuda" : "cpu") + (has_index() ? ":" + std::to_string(index_) : ""); }
  bool operator==(const Device &other) const { return type_ == other.type_ && index_ == other.index_; }
  bool operator!=(const Device &other) const { return !(*this == other); }

 private:
  DeviceType type_;
  DeviceIndex index_;
};

inline std::ostream &operator<<(std::ostream &out, const Device &device) { return out << device.str(); }

}  // namespace onestream_v2

namespace cuda {}
}  // namespace c10

namespace at {
using namespace c10;
namespace cuda {
using namespace c10::cuda;
}
}  // namespace at
