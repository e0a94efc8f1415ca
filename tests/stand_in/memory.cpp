// Device, managed, pinned and registered memory, all of it in the host's, and copies.
#include <sys/mman.h>

#include <cstring>

#include "model.hpp"

namespace stand_in {
namespace {

// By first address. A registered block is here under both of its addresses.
auto& blocks = *new std::map<const char*, Block, std::greater<>>;

char* map_pages(size_t size, int protection) {
  void* pages = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, kOutOfMemory);
  return static_cast<char*>(pages);
}

char* allocate(Kind kind, size_t size) {
  Context& context = current_context();
  check_unsafe_call();
  require(size > 0, kInvalidValue);
  require(size <= (kind == Kind::kDevice ? free_bytes(context.device) : kDeviceBytes),
          kOutOfMemory);
  char* pages = map_pages(size, PROT_READ | PROT_WRITE);
  blocks[pages] = {kind, pages, pages, size, &context};
  return pages;
}

void forget(Block block) {
  blocks.erase(block.host);
  blocks.erase(block.device);
  munmap(block.device, block.size);
}

// Queued copies may still use the block, so all work ends first.
void free_block(char* address, Kind kind, Kind other_kind, Error otherwise) {
  const Block* block = block_at(address);
  require(block && block->host == address, otherwise);
  require(block->kind == kind || block->kind == other_kind, otherwise);
  check_unsafe_call();
  for (Stream& stream : streams.all()) finish(stream.end.work);
  forget(*block);
}

size_t offset_in(const Block& block, const char* address) {
  const size_t from_host = uintptr_t(address) - uintptr_t(block.host);
  return from_host < block.size ? from_host : address - block.device;
}

// Where the bytes really are. Null for pageable memory.
char* bytes_at(const char* address, size_t size) {
  const Block* block = block_at(address);
  if (!block) return nullptr;
  const size_t offset = offset_in(*block, address);
  require(size <= block->size - offset, kInvalidValue);
  return block->host + offset;
}

enum Attribute {
  kContext = 1,
  kMemoryType = 2,
  kDevicePointer = 3,
  kHostPointer = 4,
  kIsManaged = 8,
  kOrdinal = 9,
};

// Returns false, and writes the default, where the address has no such attribute.
bool read_attribute(void* out, int attribute, const Block* block, const char* address) {
  const auto answer = [&](auto value) { return std::memcpy(out, &value, sizeof value), block; };
  const bool on_host = block && (block->kind == Kind::kPinned || block->kind == Kind::kRegistered);
  const bool managed = block && block->kind == Kind::kManaged;
  const size_t offset = block ? offset_in(*block, address) : 0;
  switch (attribute) {
    case kContext:
      return answer(block ? block->context : nullptr);
    case kMemoryType:
      return answer(!block ? 0u : on_host ? 1u : 2u);
    case kDevicePointer:
      return answer(block && current_or_null() ? block->device + offset : nullptr);
    case kHostPointer:
      return answer(on_host || managed ? block->host + offset : nullptr) && (on_host || managed);
    case kIsManaged:  // "A boolean", of no stated width: a caller must zero what it passes.
      return answer(managed);
    case kOrdinal:
      return answer(block ? block->context->device : -2);
  }
  throw kNotSupported;
}

}  // namespace

const Block* block_at(const void* address) {
  const auto found = blocks.lower_bound(static_cast<const char*>(address));
  if (found == blocks.end()) return nullptr;
  return uintptr_t(address) - uintptr_t(found->first) < found->second.size ? &found->second
                                                                           : nullptr;
}

size_t free_bytes(int device) {
  size_t left = kDeviceBytes;
  for (const auto& [address, block] : blocks) {
    if (block.kind == Kind::kDevice && block.context->device == device) left -= block.size;
  }
  return left;
}

void free_memory_of(Context& context) {
  for (const auto& [address, block] : std::map(blocks)) {
    if (block.context == &context && address == block.host) forget(block);
  }
}

API cuMemAlloc_v2(char** out, size_t size) {
  return driver([&] { *out = allocate(Kind::kDevice, size); });
}

API cuMemAllocManaged(char** out, size_t size, unsigned) {
  return driver([&] { *out = allocate(Kind::kManaged, size); });
}

API cuMemHostAlloc(char** out, size_t size, unsigned) {
  return driver([&] { *out = allocate(Kind::kPinned, size); });
}

API cuMemAllocHost_v2(char** out, size_t size) {
  return driver([&] { *out = allocate(Kind::kPinned, size); });
}

API cuMemFree_v2(char* address) {
  return driver([&] {
    current_context(), free_block(address, Kind::kDevice, Kind::kManaged, kInvalidValue);
  });
}

API cuMemFreeHost(char* address) {
  return driver(
      [&] { current_context(), free_block(address, Kind::kPinned, Kind::kPinned, kInvalidValue); });
}

// As on a device that cannot use the host's address. The host cannot read the device's.
API cuMemHostRegister_v2(char* host, size_t size, unsigned) {
  return driver([&] {
    Context& context = current_context();
    require(host && size, kInvalidValue);
    require(!block_at(host) && !block_at(host + size - 1), kAlreadyRegistered);
    check_unsafe_call();
    const Block block = {Kind::kRegistered, host, map_pages(size, PROT_NONE), size, &context};
    blocks[block.host] = blocks[block.device] = block;
  });
}

API cuMemHostUnregister(char* host) {
  return driver([&] {
    current_context(), free_block(host, Kind::kRegistered, Kind::kRegistered, kNotRegistered);
  });
}

API cuPointerGetAttribute(void* out, int attribute, char* address) {
  return driver([&] {
    if (attribute == kDevicePointer) current_context();
    require(read_attribute(out, attribute, block_at(address), address), kInvalidValue);
  });
}

API cuPointerGetAttributes(unsigned count, int* attributes, void** out, char* address) {
  return driver([&] {
    const Block* block = block_at(address);
    for (unsigned i = 0; i < count; ++i) read_attribute(out[i], attributes[i], block, address);
  });
}

API cuMemHostGetDevicePointer_v2(char** out, char* host, unsigned) {
  return driver([&] { cuPointerGetAttribute(out, kDevicePointer, host); });
}

// Pageable memory is read before the call returns, and the host waits for a write to it.
API cuMemcpyAsync(char* to, const char* from, size_t size, void* handle) {
  return driver([&] {
    current_context();
    Stream& stream = stream_at(handle);
    if (size == 0) return;
    char* const known_target = bytes_at(to, size);
    char* const target = known_target ? known_target : to;
    if (const char* source = bytes_at(from, size)) {
      submit(stream, {[=] { std::memmove(target, source, size); }});
    } else {
      const std::vector<char> staged(from, from + size);
      submit(stream, {[=] { std::memcpy(target, staged.data(), size); }});
    }
    if (!known_target && !stream.end.capture) finish(end_of(stream));
  });
}

API cuMemsetD8Async(char* to, unsigned char value, size_t size, void* stream) {
  return driver([&] {
    current_context();
    char* const target = bytes_at(to, size);
    require(target, kInvalidValue);
    submit(stream_at(stream), {[=] { std::memset(target, value, size); }});
  });
}

}  // namespace stand_in
