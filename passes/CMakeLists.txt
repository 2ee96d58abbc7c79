lazyfuse_layer(passes lazyfuse_ir)
