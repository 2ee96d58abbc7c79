find_package(benchmark REQUIRED)

lazyfuse_program(lazyfuse_bench main.cc check.cc everyday.cc fields.cc held_out.cc layers.cc
                 loops.cc models.cc scaling.cc simulations.cc sweep.cc tuned.cc)
target_link_libraries(lazyfuse_bench PRIVATE lazyfuse_internals benchmark::benchmark
                      absl::flags absl::flags_parse)

lazyfuse_bundle(PROGRAMS gpt2.py peers.py train_cnn.py ${PROJECT_SOURCE_DIR}/scripts/bench)
lazyfuse_bundle(DIRECTORY peer_rows)
