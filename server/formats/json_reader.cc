#include "server/formats/json_reader.h"

#include <istream>
#include <nlohmann/json.hpp>

#include "server/formats/header.h"

namespace resident::server {

class JsonReader::SaxHandler final : public nlohmann::json_sax<nlohmann::json> {
 public:
  SaxHandler(JsonReader& reader, const File& file) : reader_(reader), file_(file) {}

  const Status& status() const { return status_; }

  bool key(std::string& key) override { return UpdateStatus(reader_.OnKey(depth_, key)); }
  bool string(std::string& text) override { return EmitValue({Kind::kText, text}); }
  bool number_unsigned(uint64_t count) override { return EmitValue({Kind::kCount, {}, count}); }
  bool null() override { return EmitValue({Kind::kNull}); }
  bool boolean(bool /*value*/) override { return EmitValue({Kind::kOther}); }
  bool number_integer(int64_t /*value*/) override { return EmitValue({Kind::kOther}); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return EmitValue({Kind::kOther});
  }
  bool binary(binary_t& /*value*/) override { return EmitValue({Kind::kOther}); }
  bool start_object(size_t /*size*/) override { return Enter(Kind::kObject); }
  bool start_array(size_t /*size*/) override { return Enter(Kind::kArray); }
  bool end_object() override { return UpdateStatus(reader_.OnEnd(--depth_)); }
  bool end_array() override { return UpdateStatus(reader_.OnEnd(--depth_)); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view cause = error.what();  // The format is "[ID] DESCRIPTION".
    return UpdateStatus(
        Damaged(file_, "its JSON has a ", Printable(cause.substr(cause.find(' ') + 1), 200)));
  }

 private:
  bool EmitValue(const Value& value) { return UpdateStatus(reader_.OnValue(depth_, value)); }

  bool Enter(Kind kind) {
    return EmitValue({kind}) &&
           (++depth_ <= kMaxNesting ||
            UpdateStatus(LimitExceeded(file_, kMaxNesting, "levels of nesting")));
  }

  bool UpdateStatus(Status status) {
    if (status) return true;
    status_ = std::move(status);
    return false;
  }

  JsonReader& reader_;
  const File& file_;
  int depth_ = 0;
  Status status_;
};

Status JsonReader::Read(const File& file, uint64_t start, uint64_t end) {
  HeaderBuffer buffer(file, start, end);
  std::istream stream(&buffer);
  SaxHandler handler(*this, file);
  nlohmann::json::sax_parse(stream, &handler);
  RETURN_IF_ERROR(buffer.status());
  return handler.status();
}

}  // namespace resident::server
