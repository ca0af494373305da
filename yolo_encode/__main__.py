from yolo_encode.cli import main

main()
