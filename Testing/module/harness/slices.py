"""Slicer's slice views, rendered off screen."""

from ctypes.util import find_library

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from Testing.module.harness.scene import initialize_scene

CAN_RENDER = find_library("OSMesa") is not None
_DISPLAYABLE_MANAGERS = [
    "vtkMRMLColorLegendDisplayableManager",
    "vtkMRMLMarkupsDisplayableManager",
    "vtkMRMLSegmentationsDisplayableManager2D",
    "vtkMRMLTransformsDisplayableManager2D",
]


class SliceView:
    def __init__(self, name, size):
        application = initialize_scene().application
        self.size = size
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application)
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.node = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode") or self.logic.AddSliceNode(name)
        self.logic.SetSliceNode(self.node)
        self.logic.ResizeSliceNode(*size)
        application.GetSliceLogics().AddItem(self.logic)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(application)
        for manager in _DISPLAYABLE_MANAGERS:
            if not factory.IsDisplayableManagerRegistered(manager):
                factory.RegisterDisplayableManager(manager)
        self.window, renderer = vtk.vtkRenderWindow(), vtk.vtkRenderer()
        self.window.SetOffScreenRendering(True)
        self.window.SetMultiSamples(0)
        self.window.SetSize(size)
        self.window.AddRenderer(renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.window)
        self.image = vtk.vtkActor2D(mapper=vtk.vtkImageMapper(color_window=255, color_level=127.5))
        self.image.GetProperty().SetDisplayLocationToBackground()
        renderer.AddViewProp(self.image)
        self.managers = slicer.vtkMRMLDisplayableManagerGroup()
        self.managers.Initialize(factory, renderer)
        self.managers.SetMRMLDisplayableNode(self.node)
        slicer.mrmlScene.StartState(slicer.mrmlScene.BatchProcessState)  # EndState updates the managers
        slicer.mrmlScene.EndState(slicer.mrmlScene.BatchProcessState)

    @property
    def caption(self):
        """The volume names that the desktop application shows in the corner annotation."""
        layers = (self.logic.GetBackgroundLayer(), self.logic.GetForegroundLayer())
        return " + ".join(layer.GetVolumeNode().GetName() for layer in layers if layer.GetVolumeNode())

    def render(self):
        """Return the view as an RGB array, with the top row first."""
        self.image.GetMapper().SetInputConnection(self.logic.GetImageDataConnection())
        self.node.Modified()
        self.window.Render()
        pixels = vtk.vtkUnsignedCharArray()
        self.window.GetPixelData(0, 0, self.size[0] - 1, self.size[1] - 1, 0, pixels, 0)
        return np.flipud(vtk_to_numpy(pixels).reshape(*self.size[::-1], 3)).copy()

    def close(self):
        self.managers.SetMRMLDisplayableNode(None)
        initialize_scene().application.GetSliceLogics().RemoveItem(self.logic)
        self.logic.SetMRMLScene(None)
