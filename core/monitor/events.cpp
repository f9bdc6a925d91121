#include "core/monitor/events.h"

#include <chrono>

#include "core/base/host.h"
#include "core/base/text.h"
#include "proto/events.pb.h"

namespace mini {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

template <class T>
std::string little_endian(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

// Castagnoli's CRC, rotated and offset as TFRecord files have it.
std::string checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
  }
  return little_endian<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string record(pb::BoardEvent event, int64_t step) {
  event.set_wall_time(now());
  if (step > 0) event.set_step(step);
  const std::string body = event.SerializeAsString();
  const std::string length = little_endian<uint64_t>(body.size());
  return length + checksum(length) + body + checksum(body);
}

}  // namespace

// TensorBoard reads a folder's files in the order of their names.
std::string events_file_name() {
  return cat("events.out.tfevents.", std::to_string(now()), '.', host_name());
}

std::string events_start(int64_t step) {
  pb::BoardEvent version;
  version.set_file_version("brain.Event:2");
  pb::BoardEvent start;
  start.mutable_session()->set_status(1);
  return record(version, 0) + record(start, step);
}

std::string scalar_event(int64_t step, const std::string& tag, float value) {
  pb::BoardEvent event;
  pb::BoardEvent::Scalar& scalar = *event.mutable_summary()->add_scalar();
  scalar.set_tag(tag);
  scalar.set_value(value);
  return record(event, step);
}

}  // namespace mini
