<annotation>
  <filename>scene03.png</filename>
  <size>
    <width>256</width>
    <height>256</height>
    <depth>3</depth>
  </size>
</annotation>
