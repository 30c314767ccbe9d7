#include "client/cli/top.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <ftxui/component/component.hpp>
#include <ftxui/component/screen_interactive.hpp>
#include <ftxui/screen/terminal.hpp>
#include <iostream>
#include <mutex>
#include <thread>

#include "client/cli/listing.h"
#include "client/cli/top_view.h"

namespace resident::cli {
namespace {

constexpr std::chrono::seconds kRefreshInterval{1};
constexpr int kPlainBarWidth = 80;

struct ServerState {
  v1::GetStatusResponse status;
  v1::ListDatasetsResponse datasets;
};

// It does not start a server, so that `resident stop` works while the view is open.
Result<ServerState> FetchState(Server& server) {
  ServerState state;
  ASSIGN_OR_RETURN(state.status, server.CallIfRunning<v1::GetStatusResponse>(
                                     "GetStatus", v1::GetStatusRequest()));
  ASSIGN_OR_RETURN(state.datasets, ListAll(server, v1::ListDatasetsRequest()));
  return state;
}

void PrintPlainly(const ServerState& state) {
  for (const ftxui::Element& line : TopLines(state.status, state.datasets, kPlainBarWidth)) {
    line->ComputeRequirement();
    ftxui::Screen screen(line->requirement().min_x, 1);
    ftxui::Render(screen, line);
    std::string text;
    for (int x = 0; x < screen.dimx(); ++x) {
      const std::string& cell = screen.at(x, 0);
      text += cell.empty() ? " " : cell;
    }
    std::cout << text.substr(0, text.find_last_not_of(' ') + 1) << '\n';
  }
}

// Only the screen's thread uses it.
class LiveView {
 public:
  void Update(Result<ServerState> state) { state_ = std::move(state); }

  ftxui::Element Render() {
    const auto [width, height] = ftxui::Terminal::Size();
    ftxui::Elements lines =
        state_ ? TopLines(state_->status, state_->datasets, width)
               : ftxui::Elements{ftxui::paragraph(Printable(state_.error().message))};
    page_size_ = std::max(height - 1, 1);
    first_line_ =
        std::clamp(first_line_, 0, std::max(static_cast<int>(lines.size()) - page_size_, 0));
    lines.erase(lines.begin(), lines.begin() + first_line_);
    lines.resize(std::min<size_t>(lines.size(), page_size_));
    // A line that is too long is cut off, and not squeezed.
    for (ftxui::Element& line : lines) line = ftxui::xframe(line);
    return ftxui::vbox(
        {ftxui::vbox(std::move(lines)), ftxui::filler(),
         ftxui::text(" resident top    q quits, and the arrows scroll") | ftxui::inverted});
  }

  void Scroll(const ftxui::Event& key) {
    using ftxui::Event;
    first_line_ += (key == Event::ArrowDown) - (key == Event::ArrowUp);
    first_line_ += page_size_ * ((key == Event::PageDown) - (key == Event::PageUp));
  }

 private:
  Result<ServerState> state_;
  int first_line_ = 0;
  int page_size_ = 1;
};

}  // namespace

Status Top(Server& server, bool once) {
  RETURN_IF_ERROR(server.GetStatus());  // It starts the user's own server.
  ASSIGN_OR_RETURN(const ServerState first, FetchState(server));
  if (once || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
    PrintPlainly(first);
    return {};
  }
  LiveView view;
  view.Update(first);
  auto screen = ftxui::ScreenInteractive::Fullscreen();
  screen.TrackMouse(false);  // The terminal can then select text.
  const std::jthread refresher([&](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, kRefreshInterval, [&] { return stop.stop_requested(); })) {
      screen.Post([&view, state = FetchState(server)] { view.Update(state); });
      screen.PostEvent(ftxui::Event::Custom);
    }
  });
  screen.Loop(ftxui::Renderer([&] { return view.Render(); }) |
              ftxui::CatchEvent([&](const ftxui::Event& key) {
                if (key == ftxui::Event::q || key == ftxui::Event::Escape) screen.Exit();
                view.Scroll(key);
                return false;
              }));
  return {};
}

}  // namespace resident::cli
