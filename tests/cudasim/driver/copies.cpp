// Copies and fills, with the timing of NVIDIA's "API synchronization behavior". Where that page
// says "might be synchronous", the copy runs late.
#include <cstring>
#include <deque>

#include "memory.h"
#include "notes.h"
#include "queue.h"

namespace cudasim {
namespace {

// The host's end of a copy.
class HostRange {
 public:
  HostRange(const void* pointer, size_t bytes, CUstream stream, const char* what)
      : pointer_(const_cast<void*>(pointer)), bytes_(bytes) {
    require_host_pointer(pointer, what);
    pinned = find_pinned(pointer, bytes);
    if (pinned) return;
    require(is_mapped(pointer, bytes), "%s, %zu bytes at %p, is not host memory", what, bytes,
            pointer);
    forbid_on_capturing(*find_stream(stream), "a copy with pageable host memory");
  }

  // For queued work. Null if the process is exiting and may have freed pageable memory.
  void* bytes() const {
    if (exiting && (!pinned || pinned->registered)) return nullptr;
    require(pinned ? !pinned->freed : is_mapped(pointer_, bytes_),
            "use after free: the host buffer %p was freed before the copy ran", pointer_);
    return executing() ? pointer_ : nullptr;
  }

  std::shared_ptr<PinnedBuffer> pinned;

 private:
  void* pointer_;
  size_t bytes_;
};

Work transfer(Counter traffic, size_t bytes, std::function<void()> body) {
  Work work = plain_work(std::move(body));
  work.traffic = traffic;
  work.amount = bytes;
  return work;
}

void* resolve_bytes(CUdeviceptr address, size_t bytes, Access access, int device) {
  const char* what = access == Access::read ? "the source" : "the destination";
  return resolve_on(device, address, bytes, 1, access, what);
}

// Reads the host's memory when it runs, and reports if the host changed it after the call.
void upload(CUdeviceptr destination, const void* source, size_t bytes, CUstream stream) {
  int device = device_of_stream(stream);
  if (!bytes) return;
  resolve_bytes(destination, bytes, Access::write, device);
  HostRange host(source, bytes, stream, "the source");
  struct Issue {
    uint64_t hash, downloads;
  };
  auto issues = std::make_shared<std::deque<Issue>>();
  auto observe = [=] {
    const void* from = host.bytes();
    return Issue{from ? hash_of(from, bytes) : 0, host.pinned ? host.pinned->downloads : 0};
  };
  Work work = transfer(Counter::bytes_to_device, bytes, [=] {
    Issue before = issues->front(), after = observe();
    issues->pop_front();
    void* to = resolve_bytes(destination, bytes, Access::write, device);
    const void* from = host.bytes();
    if (!from) return;
    if (before.hash != after.hash && before.downloads == after.downloads) {
      report("missing wait: the host changed the %s buffer %p before the copy from it had run",
             host.pinned ? "pinned" : "pageable", source);
    }
    std::memcpy(to, from, bytes);
  });
  work.on_issue = [=] { issues->push_back(observe()); };
  submit(stream, std::move(work));
}

// Under --no-execute the device holds nothing, and the host receives zeros.
void download(void* destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  int device = device_of_stream(stream);
  if (!bytes) return;
  resolve_bytes(source, bytes, Access::read, device);
  HostRange host(destination, bytes, stream, "the destination");
  submit(stream, transfer(Counter::bytes_to_host, bytes, [=] {
    const void* from = resolve_bytes(source, bytes, Access::read, device);
    if (host.pinned) ++host.pinned->downloads;
    if (void* to = host.bytes()) {
      std::memcpy(to, from, bytes);
    } else if (!exiting) {
      std::memset(destination, 0, bytes);
    }
  }));
}

// A copy between devices needs no peer access: without it, a card stages it through the host.
void copy_on_devices(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  int device = device_of_stream(stream);
  if (!bytes) return;
  int to_device = owner_of(destination, "the destination");
  int from_device = owner_of(source, "the source");
  require(device == to_device || device == from_device,
          "wrong device: the stream is on device %d, but the copy goes from device %d to %d",
          device, from_device, to_device);
  resolve_bytes(destination, bytes, Access::write, to_device);
  resolve_bytes(source, bytes, Access::read, from_device);
  require(destination + bytes <= source || source + bytes <= destination,
          "the source (0x%llx) and the destination (0x%llx) overlap", source, destination);
  Counter traffic = to_device == from_device ? Counter::none : Counter::bytes_between_devices;
  bool is_lost = to_device != from_device && fault_injected("lost-peer-copies");
  submit(stream, transfer(traffic, bytes, [=] {
    void* to = resolve_bytes(destination, bytes, Access::write, to_device);
    const void* from = resolve_bytes(source, bytes, Access::read, from_device);
    if (executing() && !is_lost) std::memcpy(to, from, bytes);
  }));
}

// Returns the device of the context, which must own the memory.
int require_owner(CUdeviceptr address, CUcontext handle, size_t bytes, const char* what) {
  int device = device_of_context(handle);
  int owner = bytes ? owner_of(address, what) : device;
  require(owner == device, "wrong device: %s (0x%llx) is on device %d, but its context is of %d",
          what, address, owner, device);
  return device;
}

void wait_for_legacy_stream() { synchronize_stream(*find_stream(nullptr)); }

// From pageable memory, the call returns once the data is staged, which is before it lands.
void upload_synchronously(CUdeviceptr destination, const void* source, size_t bytes) {
  int device = current_device();
  if (!bytes) return;
  resolve_bytes(destination, bytes, Access::write, device);
  if (HostRange(source, bytes, nullptr, "the source").pinned) {
    upload(destination, source, bytes, nullptr);
    return wait_for_legacy_stream();
  }
  wait_for_legacy_stream();
  std::string staged(static_cast<const char*>(source), executing() ? bytes : 0);
  submit(nullptr, transfer(Counter::bytes_to_device, bytes, [=, staged = std::move(staged)] {
    void* to = resolve_bytes(destination, bytes, Access::write, device);
    staged.copy(static_cast<char*>(to), bytes);
  }));
}

void download_synchronously(void* destination, CUdeviceptr source, size_t bytes) {
  download(destination, source, bytes, nullptr);
  if (bytes) wait_for_legacy_stream();
}

void* on_host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

void copy_by_address(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream,
                     bool synchronous) {
  bool to_device = is_device_pointer(on_host(destination));
  bool from_device = is_device_pointer(on_host(source));
  require(to_device || from_device || !bytes, "the simulator does not implement host-to-host");
  if (to_device && from_device) return copy_on_devices(destination, source, bytes, stream);
  if (to_device && synchronous) return upload_synchronously(destination, on_host(source), bytes);
  if (to_device) return upload(destination, on_host(source), bytes, stream);
  if (synchronous) return download_synchronously(on_host(destination), source, bytes);
  download(on_host(destination), source, bytes, stream);
}

template <class Value>
CUresult fill(const char* call, CUdeviceptr address, Value value, size_t count, CUstream stream) {
  return api(call, [&] {
    require_stream(stream);
    if (!count) return;
    require(count <= SIZE_MAX / sizeof(Value), "out of bounds: the count is %zu", count);
    writable<Value>(on_host(address), count, "the destination");
    submit(stream, plain_work([=] {
      Value* values = writable<Value>(on_host(address), count, "the destination");
      if (executing()) std::fill_n(values, count, value);
    }));
  });
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUresult cuMemcpyHtoD(CUdeviceptr destination, const void* source, size_t bytes) {
  return api(__func__, [&] { upload_synchronously(destination, source, bytes); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes,
                           CUstream stream) {
  return api(__func__, [&] { upload(destination, source, bytes, stream); });
}

CUresult cuMemcpyDtoH(void* destination, CUdeviceptr source, size_t bytes) {
  return api(__func__, [&] { download_synchronously(destination, source, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  return api(__func__, [&] { download(destination, source, bytes, stream); });
}

CUresult cuMemcpyDtoD(CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
  return api(__func__, [&] { copy_on_devices(destination, source, bytes, nullptr); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes,
                           CUstream stream) {
  return api(__func__, [&] { copy_on_devices(destination, source, bytes, stream); });
}

CUresult cuMemcpy(CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
  return api(__func__, [&] { copy_by_address(destination, source, bytes, nullptr, true); });
}

CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  return api(__func__, [&] { copy_by_address(destination, source, bytes, stream, false); });
}

// Ordered with the legacy streams of both devices, but not with the host.
CUresult cuMemcpyPeer(CUdeviceptr destination, CUcontext to_context, CUdeviceptr source,
                      CUcontext from_context, size_t bytes) {
  return api(__func__, [&] {
    int ends[] = {require_owner(destination, to_context, bytes, "the destination"),
                  require_owner(source, from_context, bytes, "the source")};
    auto own = find_stream(nullptr);
    for (int end : ends) append(*own, nullptr, {append(*legacy_stream(end), nullptr)});
    copy_on_devices(destination, source, bytes, nullptr);
    for (int end : ends) append(*legacy_stream(end), nullptr, {tail_of(own->queue)});
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr destination, CUcontext to_context, CUdeviceptr source,
                           CUcontext from_context, size_t bytes, CUstream stream) {
  return api(__func__, [&] {
    require_owner(destination, to_context, bytes, "the destination");
    require_owner(source, from_context, bytes, "the source");
    copy_on_devices(destination, source, bytes, stream);
  });
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return fill(__func__, address, value, count, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr address, unsigned short value, size_t count) {
  return fill(__func__, address, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
  return fill(__func__, address, value, count, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
  return fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return fill(__func__, address, value, count, stream);
}
