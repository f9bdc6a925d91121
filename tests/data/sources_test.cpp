// Datasets are read as they are, in step, and at a cost that follows their size.
#include <gmock/gmock.h>
#include <hdf5.h>
#include <lmdb.h>
#include <sys/file.h>

#include <fstream>
#include <numeric>

#include "core/api/embedding.h"
#include "core/base/descriptor.h"
#include "core/base/files.h"
#include "core/data/datum.h"
#include "core/data/hdf5_source.h"
#include "core/formats/database.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

using Sources = InFolder;

const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};

// One dataset "x", whose properties `prepare` may set.
void write_dataset(const std::string& path, hid_t type, const std::vector<hsize_t>& dims,
                   const void* values,
                   const std::function<void(hid_t properties, hid_t space)>& prepare = {}) {
  const hid_t file = H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
  const hid_t space = H5Screate_simple(static_cast<int>(dims.size()), dims.data(), nullptr);
  const hid_t properties = H5Pcreate(H5P_DATASET_CREATE);
  if (prepare) prepare(properties, space);
  const hid_t dataset = H5Dcreate2(file, "x", type, space, H5P_DEFAULT, properties, H5P_DEFAULT);
  if (values != nullptr) H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
  H5Dclose(dataset);
  H5Pclose(properties);
  H5Sclose(space);
  H5Fclose(file);
}

float first_value(const Source& source, int64_t position) {
  std::vector<float> row(source.row_bytes() / 4);
  source.read(position, reinterpret_cast<std::byte*>(row.data()));
  return row[0];
}

int64_t bytes_read() {
  std::string name;
  int64_t bytes = 0;
  std::ifstream("/proc/self/io") >> name >> bytes;
  return bytes;
}

// Each transaction is given as the counts of records that it adds and then deletes.
void edit_lmdb(const std::string& path, int flags,
               const std::vector<std::pair<int, int>>& transactions) {
  MDB_env* env = nullptr;
  mdb_env_create(&env);
  mdb_env_set_mapsize(env, 1 << 26);
  ASSERT_EQ(mdb_env_open(env, path.c_str(), flags | MDB_NOSYNC, 0666), 0);
  std::string datum(200, 'v');
  for (int round = 0; const auto& [added, deleted] : transactions) {
    MDB_txn* txn = nullptr;
    MDB_dbi table = 0;
    mdb_txn_begin(env, nullptr, 0, &txn);
    mdb_dbi_open(txn, nullptr, 0, &table);
    for (int i = 0; i < added + deleted; ++i) {
      std::string name = cat(round, '/', 10000 + (i < added ? i : 2 * added - 1 - i));
      MDB_val key{name.size(), name.data()};
      MDB_val value{datum.size(), datum.data()};
      ASSERT_EQ(
          i < added ? mdb_put(txn, table, &key, &value, 0) : mdb_del(txn, table, &key, nullptr), 0);
    }
    mdb_txn_commit(txn);
    ++round;
  }
  mdb_env_close(env);
}

TEST_F(Sources, AnLmdbIsReadWhateverItsLastTransactionFreed) {
  for (const int deleted : {0, 40, 150, 400}) {
    const std::string path = cat(deleted, ".lmdb");
    edit_lmdb(path, MDB_NOSUBDIR, {{2, 0}, {1, 0}, {1, 0}, {600, deleted}});
    const std::unique_ptr<Database> database = open_database(path);
    std::string storage;
    ASSERT_EQ(database->size(), 604 - deleted);
    EXPECT_EQ(database->value(database->size() - 1, storage), std::string(200, 'v'));
    shell("truncate -s 20480 " + path);
    EXPECT_THAT(error_from([&] { open_database(path); }).message, HasSubstr("has 20480 bytes of"));
  }
}

TEST_F(Sources, ADatasetThatIsEditedGivesAnErrorAndNoOtherRecord) {
  shell("mkdir db");
  edit_lmdb("db", 0, {{50, 0}});
  write_hdf5("a.h5", {{"x", {{2}, {1, 2}}}});
  shell("touch -d yesterday db/data.mdb a.h5");
  const std::unique_ptr<Database> database = open_database("db");
  const Hdf5Source rows("a.h5", {"x"}, false, {});
  edit_lmdb("db", 0, {{0, 0}, {5, 2}});
  write_hdf5("a.h5", {{"x", {{2}, {3, 4}}}});
  std::string storage;
  EXPECT_EQ(error_text([&] { database->value(0, storage); }),
            "error[file-corrupt]: db has changed since the run opened it\n"
            "  file     db\n"
            "  because  it has been written to\n"
            "  help     let the writer finish, and resume with --snapshot auto\n");
  EXPECT_EQ(error_from([&] { first_value(rows, 0); }).message,
            "a.h5 has changed since the run opened it");
}

TEST_F(Sources, AShuffledEpochReadsAChunkedFileOnce) {
  constexpr hsize_t kRows = 2500;
  constexpr hsize_t kWidth = 4096;
  std::vector<uint16_t> values(kRows * kWidth);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i / kWidth;
  write_dataset("a.h5", H5T_NATIVE_UINT16, {kRows, kWidth}, values.data(),
                [](hid_t properties, hid_t /*space*/) {
                  const hsize_t chunk[] = {300, 64};
                  H5Pset_chunk(properties, 2, chunk);
                });
  const Hdf5Source source("a.h5", {"x"}, true, {9});
  const int64_t before = bytes_read();
  for (int64_t position = 0; position < 2 * source.size(); ++position)
    ASSERT_EQ(cat("a.h5:", first_value(source, position)), source.record_at(position));
  EXPECT_LT(bytes_read() - before, 6 * 2 * values.size());  // the file, and its floats twice
}

TEST_F(Sources, SoundHdf5FilesAreReadOrRefusedForTheTrueCause) {
  const hid_t boolean = H5Tenum_create(H5T_NATIVE_INT8);
  const int8_t truth[] = {0, 1};
  H5Tenum_insert(boolean, "FALSE", &truth[0]);
  H5Tenum_insert(boolean, "TRUE", &truth[1]);
  write_dataset("a.h5", boolean, {2}, truth);
  H5Tclose(boolean);
  write_dataset("v.h5", H5T_NATIVE_FLOAT, {2}, nullptr, [](hid_t properties, hid_t space) {
    H5Pset_virtual(properties, space, "a.h5", "x", space);
  });
  write_file("list.txt", "# old.h5\na.h5\n");
  const auto second_of = [](const char* path) {
    return first_value(Hdf5Source(path, {"x"}, false, {}), 1);
  };
  EXPECT_EQ(second_of("list.txt"), 1);
  EXPECT_EQ(second_of("v.h5"), 1);
  {
    const Descriptor writer("a.h5", O_RDWR);
    flock(writer, LOCK_EX);
    EXPECT_EQ(error_from([&] { second_of("a.h5"); }).message,
              "another program has a.h5 open for writing, and has locked it");
  }
  shell("truncate -s 600 a.h5");
  EXPECT_THAT(error_from([&] { second_of("a.h5"); }).because,
              testing::StartsWith("HDF5 says: truncated file"));
  shell("rm a.h5");
  const Error gone = error_from([&] { second_of("v.h5"); });
  EXPECT_EQ(std::tuple(gone.code, gone.because),
            std::tuple(Code::file_missing, "the virtual dataset x in v.h5 takes rows from it"));
}

TEST_F(Sources, IntegersThatAFloatRoundsGetOneWarning) {
  write_file(
      "net.prototxt",
      "layer { type: 'HDF5Data' top: 'x' hdf5_data_param { source: 'a.h5' batch_size: 2 } }");
  for (const int64_t id : {1 << 25, (1 << 24) + 1}) {
    const int64_t ids[] = {id, id};
    write_dataset("a.h5", H5T_NATIVE_INT64, {2}, ids);
    EXPECT_EQ(shell("mini_run --model net.prototxt --device cpu --out o 2>&1 | grep -c 'a.h5 holds "
                    "integers past 2^24'")
                  .out,
              id % 2 == 0 ? "0\n" : "1\n");
  }
}

TEST_F(Sources, ALabelThatARecordLacksIsNeverZero) {
  LmdbWriter writer("a_lmdb");
  const uint8_t pixel = 7;
  writer.append("first", to_datum({1, 1, 1, false, false, 0, &pixel}));
  writer.append("second", to_datum({1, 1, 1, false, false, std::nullopt, &pixel}));
  writer.finish();
  const std::string data =
      "layer { name: 'in' type: 'Data' top: 'x' top: 'y' data_param { source: 'a_lmdb' batch_size: "
      "2 } }\n";
  const auto run = [] { Network("net.prototxt", {}, kCpu).forward(); };
  write_file("net.prototxt", data);
  const Error error = error_from(run);
  EXPECT_EQ(std::tuple(error.code, error.record), std::tuple(Code::record_invalid, "second"));
  shell("cp -r a_lmdb a_labels_lmdb");
  EXPECT_EQ(
      error_text(run),
      "error[config-invalid]: the labels of a_lmdb are in a_labels_lmdb, and nothing reads them\n"
      "  layer    in (Data), net.prototxt:1\n"
      "  help     add label_source: \"a_labels_lmdb\" to data_param, or remove the top y\n");
  write_file("net.prototxt", data + "layer { type: 'Silence' bottom: 'y' }");
  EXPECT_EQ(error_text(run), "");
}

TEST_F(Sources, LayersThatMeetInALossDrawOneOrderAndTheSameCropsAndMirrors) {
  const auto image = [](int i) { return banded_image(i, {1, 6, 6}); };
  write_lmdb("a_lmdb", 10, image);
  write_lmdb("b_lmdb", 10, image);
  for (int part = 0; part < 2; ++part) {
    Array rows{{5, 1, 6, 6}};
    for (int i = 0; i < 5; ++i)
      std::ranges::copy(image(5 * part + i).values.values, std::back_inserter(rows.values));
    write_hdf5(cat(part, ".h5"), {{"x", rows}, {"y", rows}});
  }
  write_file("list.txt", "0.h5\n1.h5\n");
  const auto lmdb = [](const char* top, const char* own, const char* transform = "") {
    return cat("layer { name: '", top, "' type: 'Data' top: '", top,
               "' phase: TRAIN transform_param { ", transform, " } data_param { source: '",
               *top == 'x' ? 'a' : 'b', "_lmdb' batch_size: 4 ", own, " } }\n");
  };
  const auto hdf5 = [](const char* top, const char* own) {
    return cat("layer { name: '", top, "' type: 'HDF5Data' top: '", top,
               "' hdf5_data_param { source: 'list.txt' batch_size: 4 ", own, " } }\n");
  };
  const std::string tail =
      "layer { type: 'Scale' bottom: 'x' top: 's' } layer { type: 'EuclideanLoss' bottom: 's' "
      "bottom: 'y' top: 'loss' }";
  for (const std::string& pair :
       {lmdb("x", "shuffle: true", "crop_size: 3 mirror: true") +
            lmdb("y", "shuffle: true", "crop_size: 3 mirror: true"),
        lmdb("x", "rand_skip: 9", "mirror: true") + lmdb("y", ""),
        lmdb("x", "") + hdf5("y", "shuffle: true"), hdf5("y", "") + lmdb("x", "shuffle: true")}) {
    write_file("net.prototxt", pair + tail);
    Network net("net.prototxt", {}, kCpu);
    for (int batch = 0; batch < 8; ++batch)
      ASSERT_EQ(net.forward().at("loss").values[0], 0) << pair;
  }
  write_file("net.prototxt",
             lmdb("x", "shuffle: true") + lmdb("y", "shuffle: true") +
                 "layer { type: 'Scale' bottom: 'x' top: 's' } layer { type: 'Eltwise' bottom: 's' "
                 "bottom: 'y' top: 'gap' eltwise_param { coeff: [1, -1] } }");
  EXPECT_THAT(Network("net.prototxt", {}, kCpu).forward().at("gap").values, testing::Each(0));
  write_lmdb("b_lmdb", 9, image);
  EXPECT_THAT(net_from(lmdb("x", "") + lmdb("y", "") + tail).warnings,
              testing::ElementsAre(testing::Field(&Report::because, "they have 10 and 9 records")));
}

TEST_F(Sources, ATransformInDataParamIsApplied) {
  write_lmdb("a_lmdb", 1, [](int /*i*/) { return Record{{{1, 1, 1}, {8}}}; });
  const auto layer = [](const char* more) {
    return cat(
        "layer { type: 'Data' top: 'x' data_param { source: 'a_lmdb' batch_size: 1 scale: 0.5 } ",
        more, " }");
  };
  write_file("net.prototxt", layer(""));
  EXPECT_EQ(Network("net.prototxt", {}, kCpu).forward().at("x").values[0], 4);
  EXPECT_EQ(error_from([&] { net_from(layer("transform_param { scale: 2 }")); }).message,
            "scale is given twice");
}

}  // namespace
}  // namespace mini
