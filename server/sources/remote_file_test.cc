#include <arpa/inet.h>
#include <sys/socket.h>

#include <thread>

#include "server/sources/locate.h"
#include "tests/support/scratch.h"

namespace resident::server {
namespace {

class RemoteFileTest : public testing::Test {
 protected:
  ~RemoteFileTest() override { shutdown(listener_.get(), SHUT_RDWR); }

  // Starts a web server that calls `reply` for each request, and returns its root folder.
  std::unique_ptr<Folder> Serve(const std::function<void()>& reply,
                                const SourceAllowlist& allowlist = {}) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    listen(listener_.get(), 8);
    thread_ = std::jthread([this, reply] {
      for (; (client_ = Fd(accept(listener_.get(), nullptr, nullptr))); client_ = Fd()) {
        std::array<char, 4096> request{};
        recv(client_.get(), request.data(), request.size(), 0);
        reply();
      }
    });
    const Location root(Cat("http://127.0.0.1:", ntohs(address.sin_port), "/"), {.no_proxy = "*"});
    return Must(Locate(root, allowlist, cancellation.token())).folder;
  }

  bool Send(const std::string& bytes) const {
    return send(client_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) > 0;
  }

  const std::string unsized = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
  const std::string mebibyte = std::string(1 << 20, 'x');
  const CancellationSource cancellation;

 private:
  const Fd listener_{socket(AF_INET, SOCK_STREAM, 0)};
  Fd client_;
  std::jthread thread_;
};

TEST_F(RemoteFileTest, AnEndlessReplyStopsAtTheLimit) {
  const auto reply = [this] {
    for (Send(unsized); Send(mebibyte);) continue;
  };
  EXPECT_THAT(Outcome(Serve(reply, {.max_unsized_download = 3 << 20})->Open("a")),
              FailsWith(kOutOfMemory, "more than 3.0 MiB without a Content-Length"));
}

TEST_F(RemoteFileTest, TheOpenFilesOfASourceShareTheLimitOnUnsizedReplies) {
  const auto folder =
      Serve([this] { Send(unsized + mebibyte); }, {.max_unsized_download = 2 << 20});
  FilePtr first = Must(folder->Open("a"));
  const FilePtr second = Must(folder->Open("b"));
  EXPECT_THAT(Outcome(folder->Open("c")), FailsWith(kOutOfMemory));
  first.reset();
  EXPECT_EQ(Must(folder->Open("c"))->size(), mebibyte.size());
}

TEST_F(RemoteFileTest, CancellationEndsAReplyThatNeverStalls) {
  const auto reply = [this] {
    Send(unsized);
    for (int sent = 0; Send(mebibyte); ++sent) {
      if (sent == 32) cancellation.Cancel();
    }
  };
  EXPECT_THAT(Outcome(Serve(reply)->Open("a")), FailsWith(kCancelled));
}

TEST_F(RemoteFileTest, CancellationEndsRetries) {
  const auto reply = [this] {
    Send("HTTP/1.1 503 Busy\r\nRetry-After: 50\r\nContent-Length: 0\r\n\r\n");
    cancellation.Cancel();
  };
  EXPECT_THAT(Outcome(Serve(reply)->Open("a")), FailsWith(kCancelled));
}

TEST_F(RemoteFileTest, FilesPastTheFirstBatchCanBeReadAfterTheirBuffersAreReleased) {
  const auto folder = Serve([this] { Send(unsized + "data"); });
  std::vector<FilePtr> files;
  const auto keep = [&](const FilePtr& file) {
    files.push_back(file);
    return Status();
  };
  ASSERT_EQ(Outcome(folder->OpenEach(std::vector<std::string>(130, "a"), "", keep)), "OK");
  ASSERT_EQ(files.size(), 130);
  for (const FilePtr& file : files) EXPECT_EQ(Must(file->ReadString(1, 9)), "ata");
}

}  // namespace
}  // namespace resident::server
