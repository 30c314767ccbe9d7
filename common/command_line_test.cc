#include "common/command_line.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace resident {
namespace {

// In `line`, "|" separates the arguments.
std::string Shown(std::string line) {
  std::ranges::replace(line, '|', '\0');
  return CommandWithoutSecrets(line + '\0');
}

TEST(CommandLineTest, OrdinaryArgumentsStay) {
  EXPECT_EQ(Shown("/usr/bin/python3|-m|vllm|serve|Qwen/Qwen3-8B|--max-tokens|9|-p|8000"),
            "python3 -m vllm serve Qwen/Qwen3-8B --max-tokens 9 -p 8000");
  EXPECT_EQ(Shown("app|--tokenizer=hf://a/b@v1|/c/snapshots/0123456789abcdef0123456789abcdef"),
            "app --tokenizer=hf://a/b@v1 /c/snapshots/0123456789abcdef0123456789abcdef");
  EXPECT_EQ(Shown("gunicorn: worker [app]|||"), "gunicorn:");
  EXPECT_EQ(CommandWithoutSecrets(""), "");
}

TEST(CommandLineTest, SecretsGo) {
  for (const char* arguments : {"--api-key|hush",
                                "--apiKey=hush",
                                "--hf_token|hush",
                                "--password|-hush",
                                "-p|hush",
                                "-phush",
                                "DB_PASSWORD=hush",
                                "db.secret=hush",
                                "https://me:hush@host/a",
                                "--url=https://host/a?sig=hush",
                                "https://host/a?sig=hush",
                                "me:hush@host",
                                "-c|login('hush')",
                                "-H|Authorization:hush",
                                R"(--config|{"x":"hush"})",
                                "--set=a=1,token=hush",
                                "hf_hushABCDEFGHIJKLMNOPQRSTUVWXYZ",
                                "--x=sk-hush0123456789abcdefghij",
                                "--db|host=a;pwd=hush",
                                "jdbc:mysql://h/d?password=hush",
                                "--creds|hush",
                                "--user|me:hush",
                                "--user=me:hush",
                                "--api-key|one|hush",
                                "https://me:hush#1@host/",
                                "hushlrXUtnFEMI/K7MDENG/bPxRfiCYZ9Qw3ErTyU"}) {
    EXPECT_THAT(
        Shown(std::string("app|") + arguments + "|--last"),
        testing::AllOf(testing::Not(testing::HasSubstr("hush")), testing::EndsWith(" --last")));
  }
}

}  // namespace
}  // namespace resident
