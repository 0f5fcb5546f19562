from unonnx.cli import main

main()
