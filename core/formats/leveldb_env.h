#pragma once

#include <leveldb/db.h>

namespace mini {

// Opens a database for reading alone. It is never compacted, which would copy much of it, and its
// tables are never mapped, where one that shrinks would be a SIGBUS.
leveldb::Status open_for_reading(leveldb::Options options, const std::string& folder,
                                 leveldb::DB** db);

}  // namespace mini
